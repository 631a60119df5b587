"""The high-traffic routes: plain ASGI, in front of Django."""
