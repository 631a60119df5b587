"""The project: settings, URLs, the ASGI entry, the Celery app, and the commands that run them."""
