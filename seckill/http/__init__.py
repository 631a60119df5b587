"""ASGI types, body reading and responses."""
