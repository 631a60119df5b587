"""The baselines as a plain Django WSGI application: the lab's safe strategies, and an empty view."""

import os
from functools import cache

from celery import Celery
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.utils.module_loading import import_string

from seckill.server.cpu_affinity import configure_cpu_scheduling

if workers := os.environ.get("SCHEDULED_WORKERS"):
    configure_cpu_scheduling(int(workers))
application = get_wsgi_application()

import loadtest.lab.scenarios  # noqa: E402, F401  Imported at start-up, not during the first request.
from inventory.models import Sale  # noqa: E402
from loadtest.lab.order_queue import get_sale_and_plan  # noqa: E402
from loadtest.lab.purchase import Purchase  # noqa: E402
from locks import LockTimeout  # noqa: E402
from orders.admission.passes import verify_pass  # noqa: E402
from orders.outcomes import PurchaseAttempt, Rejection  # noqa: E402

app = Celery(fixups=[])  # Django's fix-up would close the database connection after every task.
app.conf.update(task_ignore_result=True, worker_enable_remote_control=False)


def render_empty_view(request: HttpRequest) -> HttpResponse:
    return HttpResponse()


def handle_purchase(request: HttpRequest, slug: str) -> HttpResponse:
    sale, plan = get_sale_and_plan(get_sale_id(slug))
    if not (
        claims := verify_pass(sale.pk, request.META["HTTP_AUTHORIZATION"].removeprefix("Bearer ").encode())
    ):
        return HttpResponse(status=401)
    attempt = PurchaseAttempt.from_key(sale.pk, claims[0], request.META["HTTP_IDEMPOTENCY_KEY"].encode(), 1)
    try:
        outcome = import_string(plan.strategy)(Purchase(sale, attempt, plan))
    except LockTimeout:
        return HttpResponse(status=503)
    if isinstance(outcome, Rejection):
        return HttpResponse(status=409)
    return JsonResponse({"number": outcome.number}, status=201)


@cache
def get_sale_id(slug: str) -> int:
    return Sale.objects.get(slug=slug).pk


urlpatterns = [path("", render_empty_view), path("api/sales/<slug>/orders", handle_purchase)]
