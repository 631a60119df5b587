"""One module for each kind of lock server."""
