"""The Celery queue and worker that store the orders of the `lua-queue` scenarios."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from celery import Celery, shared_task
from django.conf import settings
from django.db import transaction
from django.db.models import F

from inventory.models import Sale
from loadtest.lab.purchase import Plan, Purchase
from loadtest.lab.scenario import SETTINGS_MODULE, ScenarioRun
from loadtest.lab.trace import get_redis
from orders.outcomes import PurchaseAttempt
from seckill.ops.processes import run_process, wait_until
from seckill.ops.services import build_celery_command

QUEUE_DRAINED_KEY = "lab:queue-drained"


@cache
def get_publisher(url: str) -> Celery:
    return Celery(broker=url, set_as_current=False, fixups=[])


def enqueue_order(purchase: Purchase) -> None:
    order = [purchase.sale.pk, purchase.attempt.number, purchase.attempt.buyer_id, purchase.token]
    get_publisher(purchase.plan.lock_urls[0]).send_task(f"{__name__}.store_order", order, retry=False)


@cache
def get_sale_and_plan(sale_id: int) -> tuple[Sale, Plan]:
    sale = Sale.objects.get(pk=sale_id)
    plan = Plan.load(sale)
    assert plan
    return sale, plan


@shared_task  # type: ignore[untyped-decorator]
def store_order(sale_id: int, number: str, buyer_id: int, token: str) -> None:
    sale, plan = get_sale_and_plan(sale_id)
    purchase = Purchase(sale, PurchaseAttempt(number, buyer_id, 1), plan, token=token)
    with transaction.atomic():
        if purchase.stock.filter(available__gt=0).update(available=F("available") - 1):
            purchase.store_order()
            purchase.record_event("is stored")


@shared_task  # type: ignore[untyped-decorator]
def mark_queue_drained() -> None:
    get_redis(settings.REDIS_URL).set(QUEUE_DRAINED_KEY, 1)


@contextmanager
def run_worker(run: ScenarioRun, url: str) -> Iterator[None]:
    """Run a worker on the broker at `url`. Drain the queue before the block and again after it."""
    options = ("--pool", "solo", "--without-gossip", "--without-mingle", "--without-heartbeat")
    command = [*build_celery_command("worker"), *options, "--include", __name__]
    environment = dict(
        os.environ, DJANGO_SETTINGS_MODULE=SETTINGS_MODULE, CELERY_BROKER_URL=url, CELERY_SKIP_CHECKS="true"
    )
    environment["PYTHONWARNINGS"] = "ignore:You're running the worker with superuser"
    with run_process(command, stop=signal.SIGKILL, env=environment, stdout=subprocess.DEVNULL) as process:

        def drain_queue() -> None:
            get_publisher(url).send_task(f"{__name__}.mark_queue_drained")
            is_drained = partial(get_redis(settings.REDIS_URL).delete, QUEUE_DRAINED_KEY)
            wait_until(is_drained, "the Celery worker", timeout_seconds=run.timeout_seconds, process=process)

        drain_queue()
        yield
        drain_queue()
