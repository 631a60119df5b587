"""The layer between ASGI and Django: gateway, middleware and response cache."""
