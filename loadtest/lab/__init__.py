"""The overselling lab. Its strategies are deliberately unsafe, and only `loadtest.lab.asgi` serves them."""
