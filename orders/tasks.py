"""Periodic tasks. Each reads its work from the database, so a lost or duplicate message is harmless."""

import logging
import time
from collections.abc import Callable

from celery import shared_task

from inventory.stock import LOCK_LEASE_SECONDS
from locks import LockTimeout
from locks.django.manager import shared_manager
from orders.errors import TRANSIENT_ERRORS
from orders.lifecycle import expire_overdue_orders
from orders.outbox.mail import send_due_mail
from orders.payments.reconciliation import reconcile_due_payments

MAX_TASK_SECONDS = 60

log = logging.getLogger(__name__)


@shared_task
def expire_orders() -> None:
    run_batches("task:expire_orders", expire_overdue_orders)


@shared_task
def follow_up_payments() -> None:
    run_batches("task:follow_up_payments", reconcile_due_payments)


@shared_task
def send_mail() -> None:
    run_batches("task:send_mail", send_due_mail)


def run_batches(lock_name: str, process_batch: Callable[[], int]) -> None:
    """Call `process_batch` until it returns 0. Do nothing if another worker holds `lock_name`."""
    deadline = time.monotonic() + MAX_TASK_SECONDS
    try:
        with shared_manager().hold(lock_name, lease=LOCK_LEASE_SECONDS, wait=0):
            while process_batch() and time.monotonic() < deadline:
                pass
    except LockTimeout:
        pass
    except (*TRANSIENT_ERRORS, OSError) as error:
        log.error("%s failed and will be retried: %r", lock_name, error)
