"""Periodic tasks: the worker's heartbeat, audits and session cleanup."""

import logging
from contextlib import suppress
from datetime import timedelta

from celery import shared_task
from django.core.cache import cache
from django.core.mail import mail_admins
from django.core.management import call_command
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.models import Sale
from locks import LockTimeout
from locks.django.manager import shared_manager
from orders.reports.audit import audit_sales
from orders.reports.stored_units import refresh_cached_counts
from orders.support.limits import delete_expired_digests
from seckill.health.heartbeat import record_heartbeat

ALERT_INTERVAL_SECONDS = 6 * 3600  # The minimum interval between two alerts about the same sale.

log = logging.getLogger(__name__)


@shared_task
def clear_expired_sessions() -> None:
    call_command("clearsessions")


@shared_task
def clear_expired_digests() -> None:
    delete_expired_digests()


@shared_task
def record_worker_heartbeat() -> None:
    record_heartbeat("worker")


@shared_task
def count_order_units() -> None:
    refresh_cached_counts()


@shared_task
def audit_current_sales() -> None:
    now = timezone.now()
    audit_and_alert(Sale.objects.filter(opens_at__lte=now, closes_at__gt=now - timedelta(days=1)))


@shared_task
def audit_every_sale() -> None:
    audit_and_alert(Sale.objects.all())


def audit_and_alert(sales: QuerySet[Sale]) -> None:
    findings = audit_sales(sales.filter(rehearsal=False))
    for finding in findings:
        log.error("The audit found: %s", finding)
    if not findings:
        return
    with suppress(LockTimeout), shared_manager().hold("audit-alert", wait=0):
        if unreported := [finding for finding in findings if not cache.get(f"alerted:{finding.sale}")]:
            advice = _("Pause the sale if it is running. `seckill audit` counts again.")
            # An SMTP error propagates before the sale is marked as alerted, so the next audit retries.
            mail_admins(_("The audit found inconsistencies"), "\n".join([*map(str, unreported), "", advice]))
            cache.set_many(
                {f"alerted:{finding.sale}": True for finding in unreported}, ALERT_INTERVAL_SECONDS
            )
