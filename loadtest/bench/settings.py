"""Settings of the baseline server: no middleware, and persistent database connections."""

from loadtest.lab.settings import *  # noqa: F403
from loadtest.lab.settings import DATABASES, INSTALLED_APPS, LOGGING

ROOT_URLCONF = "loadtest.bench.wsgi"
MIDDLEWARE = []
INSTALLED_APPS = [app for app in INSTALLED_APPS if not app.startswith(("allauth", "django.contrib.admin"))]
DATABASES["default"]["CONN_HEALTH_CHECKS"] = False
LOGGING["loggers"] = {"django.request": {"level": "CRITICAL"}}
