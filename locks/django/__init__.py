"""The Django application: a shared manager, a command, admin pages and a Celery cleanup task."""
