"""Django's routes. The API routes bypass Django and are in `seckill.api.routes`."""

from django.contrib import admin
from django.urls import include, path
from django.views.decorators.cache import never_cache

from seckill.accounts.views import download_data, manage_data
from seckill.health.metrics import export_metrics
from seckill.health.views import ReadinessProbe, report_liveness

urlpatterns = [
    path("accounts/data/", manage_data, name="account_data"),
    path("accounts/data/download/", download_data, name="account_data_download"),
    path("accounts/", include("allauth.urls")),
    path("admin/", admin.site.urls),
    path("metrics", export_metrics),
    path("healthz", report_liveness),
    path("readyz", never_cache(ReadinessProbe().report_readiness)),
    path("", include("seckill.storefront.urls")),
]
