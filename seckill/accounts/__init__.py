"""Sign-up, sign-in and staff roles."""
