"""The web process: the API router, with Django as its fallback."""

import gc
import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "seckill.settings")
os.environ["SECKILL_POOLED"] = "true"

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver
from granian.utils.proxies import wrap_asgi_with_proxy_headers

from seckill.server.cpu_affinity import configure_cpu_scheduling

configure_cpu_scheduling(worker_count=int(os.environ.get("GRANIAN_WORKERS", 1)))
django_application = get_wsgi_application()
get_resolver().check()  # Import every view now, instead of during the first request.

from seckill.api.routes import ApiRouter  # noqa: E402
from seckill.http.responses import Application  # noqa: E402
from seckill.server.gateway import Gateway  # noqa: E402

router = ApiRouter(fallback_app=Gateway(django_application))
application: Application = router
if settings.SECKILL_TRUSTED_PROXIES:
    application = wrap_asgi_with_proxy_headers(application, settings.SECKILL_TRUSTED_PROXIES)

# Thousands of requests are in flight at once. At the default threshold, the garbage collector would
# traverse them and all of Django's objects many times a second, and free nothing.
gc.freeze()
gc.set_threshold(50_000)
