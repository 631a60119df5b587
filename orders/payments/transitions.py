"""Payment state transitions. Each is conditional on the stored state, so a duplicate event is harmless."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from inventory.models import LedgerReason, Sale
from inventory.stock import acquire_product_lock, record_sold_units, update_stock
from orders.backoff import get_retry_time
from orders.models import EmailTopic, Order, OrderStatus, Payment, PaymentState, RefundCause
from orders.order_locks import acquire_order_lock
from orders.outbox.mail import enqueue_order_mail
from orders.payments.providers import RefundStatus

log = logging.getLogger(__name__)


@contextmanager
def open_stock_transaction(sale: Sale) -> Iterator[None]:
    with acquire_product_lock(sale.product_id), transaction.atomic(durable=True):
        yield


def record_received_payment(payment: Payment, amount: Decimal, currency: str, reference: str) -> None:
    """Mark the order paid, or mark `payment` as refund_due if it cannot pay the order."""
    with acquire_order_lock(payment.order.number), transaction.atomic(durable=True):
        # Expiry also takes this row lock, so only one of the two transactions finds the order pending.
        order = Order.objects.select_for_update().get(pk=payment.order_id)
        now, cause = timezone.now(), get_refund_cause(order, amount, currency)
        if not Payment.objects.filter(pk=payment.pk, received_at=None).update(
            state=PaymentState.REFUND_DUE if cause else PaymentState.COUNTED,
            amount=amount,
            currency=currency,
            reference=reference,
            received_at=now,
            refund_cause=cause,
            follow_up_at=now if cause else None,
            follow_ups=0,
            last_error="",
        ):
            return
        if not cause:
            Order.objects.filter(pk=order.pk).update(status=OrderStatus.PAID, paid_at=now)
            order.payments.filter(state=PaymentState.STARTED).update(follow_up_at=now)
            enqueue_order_mail(payment.order.sale, [order.pk], EmailTopic.PAID)
            record_sold_units(order.sale_id, order.variant, order.quantity, order.total_cents)
    log.info("Order %s: %s", order, f"a payment is to be refunded ({cause})" if cause else "paid")


def get_refund_cause(order: Order, amount: Decimal, currency: str) -> str:
    """Return the RefundCause that prevents `amount` from paying `order`, or "" if there is none."""
    if order.status == OrderStatus.PAID:
        return RefundCause.DOUBLE
    if order.status != OrderStatus.PENDING:
        return RefundCause.LATE
    return "" if (amount, currency) == (order.total, order.currency) else RefundCause.WRONG_AMOUNT


def abandon_payment(payment: Payment) -> None:
    """Stop polling `payment`. `record_received_payment` still accepts it if it succeeds later."""
    # Compare the reference, or a payment whose provider session was created after this read is abandoned.
    Payment.objects.filter(pk=payment.pk, state=PaymentState.STARTED, reference=payment.reference).update(
        state=PaymentState.ABANDONED, follow_up_at=None
    )


def mark_order_refunded(order: Order, cause: RefundCause, *, restock: bool, by: str, note: str) -> bool:
    """End a paid order and mark its payment as refund_due. Return False if it was not paid.

    Call it under the order lock and the product lock, in a transaction.
    """
    now, returned_units = timezone.now(), order.quantity if restock else 0
    if not Order.objects.filter(pk=order.pk, status=OrderStatus.PAID).update(
        status=OrderStatus.REFUNDED, ended_at=now, units_returned=restock
    ):
        return False
    order.refresh_from_db(fields=["shipping_fee"])  # It can have changed if `order` was read while pending.
    counted = order.payments.filter(state=PaymentState.COUNTED)
    # Partial refunds are already deducted from the revenue. The row lock excludes a concurrent one.
    deducted_amount = sum(counted.select_for_update().values_list("refunded_amount", flat=True))
    counted.update(state=PaymentState.REFUND_DUE, refund_cause=cause, follow_up_at=now, follow_ups=0)
    # The version must increase without `restock` too, because the order leaves the buyer's limit.
    update_stock(
        order.sale,
        LedgerReason.REFUNDED,
        {order.variant: returned_units},
        by=by,
        note=note,
        revenue_cents=int(deducted_amount * 100) - order.total_cents,
        is_sold=True,
    )
    return True


def record_refund_status(payment: Payment, status: RefundStatus) -> None:
    """Make `payment` and its order match the provider's `status`. Refreshes `payment`."""
    order = payment.order
    returned_amount = status.refunded_amount + status.pending_amount
    if payment.state == PaymentState.COUNTED and returned_amount >= payment.amount:
        # The refund started at the provider. The units may have shipped, so they are not restocked.
        cause = RefundCause.DISPUTE if status.dispute_lost else RefundCause.STAFF
        with acquire_order_lock(order.number), open_stock_transaction(order.sale):
            mark_order_refunded(order, cause, restock=False, by=payment.provider, note=status.message)
    with transaction.atomic():
        payment.refresh_from_db(from_queryset=Payment.objects.select_for_update())
        if payment.refunded_manually:
            if status.refunded_amount or status.in_progress:
                payment.last_error = f"Refunded by hand. The provider also reports: {status.message}"
                payment.save(update_fields=["last_error"])
            return
        if payment.state == PaymentState.COUNTED and payment.refunded_amount != status.refunded_amount:
            record_sold_units(
                order.sale_id, order.variant, 0, int((payment.refunded_amount - status.refunded_amount) * 100)
            )
        is_refunded = status.refunded_amount >= payment.amount
        is_owed = payment.refund_cause != RefundCause.DISPUTE
        payment.refunded_amount, payment.last_error = status.refunded_amount, status.message
        if is_refunded and payment.state == PaymentState.REFUND_DUE:
            payment.state, payment.refunded_at = PaymentState.REFUNDED, timezone.now()
            enqueue_order_mail(order.sale, [order.pk], EmailTopic.REFUNDED, payment)
            log.info("Order %s: a payment was refunded", order)
        elif not is_refunded and payment.state == PaymentState.REFUNDED:
            payment.state, payment.refunded_at = PaymentState.REFUND_DUE, None
            if is_owed:
                enqueue_order_mail(order.sale, [order.pk], EmailTopic.REFUND_FAILED, payment)
            log.error("Order %s: a completed refund was reversed: %s", order, status.message)
        if payment.state == PaymentState.REFUNDED:
            payment.follow_up_at, payment.last_error = None, ""
        else:
            is_sendable = payment.state == PaymentState.REFUND_DUE and is_owed and not status.needs_staff
            is_polled = status.in_progress or is_sendable
            payment.follow_up_at = (payment.follow_up_at or get_retry_time(0)) if is_polled else None
        payment.save()


@transaction.atomic
def mark_refunded(payment: Payment) -> bool:
    """Record a refund made outside the provider. Return False if no refund was due."""
    if not Payment.objects.filter(pk=payment.pk, state=PaymentState.REFUND_DUE).update(
        state=PaymentState.REFUNDED,
        refunded_at=timezone.now(),
        refunded_amount=payment.amount,
        refunded_manually=True,
        follow_up_at=None,
        last_error="",
    ):
        return False
    enqueue_order_mail(payment.order.sale, [payment.order_id], EmailTopic.REFUNDED, payment)
    log.info("Order %s: a payment was refunded by hand", payment.order)
    return True
