"""Queries providers about started payments and refunds, so that a lost webhook loses no money."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from locks import LockError
from locks.django.manager import shared_manager
from orders.backoff import get_retry_time
from orders.models import OrderStatus, Payment, PaymentState, RefundCause
from orders.payments.providers import ProviderError, get_provider
from orders.payments.transitions import mark_refunded, record_refund_status

BATCH_SIZE = 8  # One thread for each payment, because the calls are I/O-bound.
FINAL_QUERY_TIMEOUT = timedelta(seconds=30)  # The part of a grace period that is reserved for its last query.

log = logging.getLogger(__name__)


def reconcile_due_payments() -> int:
    """Reconcile one batch, refunds first, and return its size."""
    due = Payment.objects.filter(follow_up_at__lte=timezone.now()).select_related("order__sale")
    payments = due.alias(is_deferrable=~Q(state=PaymentState.REFUND_DUE)).order_by(
        "is_deferrable", "follow_up_at"
    )
    with ThreadPoolExecutor(BATCH_SIZE, thread_name_prefix="reconciliation") as executor:
        return len(list(executor.map(claim_and_reconcile, payments[:BATCH_SIZE])))


def claim_and_reconcile(payment: Payment) -> None:
    next_query_at, grace_ends_at = get_retry_time(payment.follow_ups), payment.grace_ends_at
    if grace_ends_at and payment.follow_up_at and payment.follow_up_at < grace_ends_at:
        now = timezone.now()
        if now < (final_query_at := grace_ends_at - FINAL_QUERY_TIMEOUT):
            next_query_at = min(next_query_at, final_query_at)
        else:  # This is the final query. The order must not expire while it runs.
            next_query_at = grace_ends_at = now + FINAL_QUERY_TIMEOUT
    try:
        # Schedule the next attempt first, so that a crash loses no row and a failing row blocks no other.
        if Payment.objects.filter(
            pk=payment.pk, follow_up_at=payment.follow_up_at, grace_ends_at=payment.grace_ends_at
        ).update(follow_up_at=next_query_at, grace_ends_at=grace_ends_at, follow_ups=payment.follow_ups + 1):
            reconcile_payment(payment)
    finally:
        connection.close()


def reconcile_payment(payment: Payment, *, close: bool = False) -> None:
    """Query the provider once. A started payment is closed with `close`, or if its order is not payable."""
    order = payment.order
    try:
        if payment.state == PaymentState.STARTED:
            close = close or order.status != OrderStatus.PENDING or order.pay_by <= timezone.now()
            get_provider(payment.provider).check_payment(payment, close=close)
        elif payment.received_at:
            reconcile_refunds(payment, create=True)
    except ProviderError as error:
        record_provider_error(payment, error)
    except LockError:  # The provider did not fail, so retry without backoff.
        Payment.objects.filter(pk=payment.pk, state=PaymentState.STARTED).update(follow_up_at=timezone.now())
        raise


def record_provider_error(payment: Payment, error: ProviderError) -> None:
    log.error("Order %s: the request to %s failed: %s", payment.order, payment.provider, error)
    Payment.objects.filter(pk=payment.pk).update(last_error=str(error))


def has_provider_problems() -> bool:
    """Return whether a payment of the last day has an error, or a polled one has an error or a dispute."""
    is_current = Q(follow_up_at__isnull=False) | Q(started_at__gt=timezone.now() - timedelta(days=1))
    payments = Payment.objects.exclude(last_error="").exclude(state=PaymentState.REFUND_DUE)
    return payments.filter(is_current).exists()


def acquire_refund_lock(payment: Payment) -> AbstractContextManager[object]:
    """Serialize the refund operations of `payment`, so that an older status never overwrites a newer one."""
    return shared_manager().hold(f"refund:{payment.key}")


def reconcile_refunds(payment: Payment, *, create: bool = False, retry: bool = False) -> bool:
    """Store the provider's refund status, and return whether a refund or dispute is in progress.

    With `create`, send a refund that is due; with `retry`, also after one has failed. Raises ProviderError.
    """
    with acquire_refund_lock(payment):
        payment.refresh_from_db()
        # A lost dispute can be won later. The shop never chose to refund that payment, so staff decide.
        is_approved = retry or payment.refund_cause != RefundCause.DISPUTE
        create = create and is_approved and payment.state == PaymentState.REFUND_DUE
        status = get_provider(payment.provider).sync_refunds(payment, create=create, retry=retry)
        record_refund_status(payment, status)
    return status.in_progress


def confirm_manual_refund(payment: Payment) -> bool:
    """Record a refund by hand, unless the provider may also return the money. False if none was due."""
    with acquire_refund_lock(payment):  # Reentrant; no refund is created between the query and the update.
        if reconcile_refunds(payment):
            message = _("The provider may still return this money, so do not give it back by hand: %s")
            raise ValidationError(message % payment.last_error)
        return mark_refunded(payment)
