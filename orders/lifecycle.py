"""Order transitions: cancellation, expiry, refund, extension and revival. Payment is in `payments`.

Each takes the order lock, the product lock and a transaction, in that order. It applies only to an
order that still has the expected status, so it is idempotent.
"""

import logging
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta

from django.core.exceptions import ValidationError
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Sum
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.models import LedgerReason, Sale, Stock
from inventory.stock import update_stock
from locks import LockTimeout
from orders.models import (
    ACTIVE_STATUSES,
    UNPAID,
    EmailTopic,
    Order,
    OrderStatus,
    Payment,
    PaymentState,
    RefundCause,
)
from orders.order_locks import acquire_order_lock, try_order_locks
from orders.outbox.mail import enqueue_order_mail
from orders.payments.reconciliation import reconcile_payment
from orders.payments.transitions import mark_order_refunded, open_stock_transaction

EXPIRY_BATCH_SIZE = 1000
PAYMENT_GRACE_PERIOD = timedelta(minutes=10)

log = logging.getLogger(__name__)


def cancel_pending_order(order: Order, *, by: str = "", note: str = "") -> bool:
    """Cancel `order` and release its units. Return False if it is not pending, or turns out to be paid.

    Raises ValidationError while a started payment is unresolved. With a staff name in `by`, mails the buyer.
    """
    pending = Order.objects.filter(pk=order.pk, status=OrderStatus.PENDING)
    started = Payment.objects.filter(order__in=pending, state=PaymentState.STARTED)
    for payment in started.select_related("order__sale"):
        reconcile_payment(payment, close=True)
        if started.filter(pk=payment.pk).exists():
            raise ValidationError(
                _("A payment for this order may be on its way, so it was not cancelled. Try again soon.")
            )
    with acquire_order_lock(order.number), open_stock_transaction(order.sale):
        order_ids = end_pending_orders(order.sale, pending, OrderStatus.CANCELLED, by=by, note=note)
        if by:
            enqueue_order_mail(order.sale, order_ids, EmailTopic.CANCELLED)
    if order_ids:
        log.info("Order %s was cancelled", order)
    return bool(order_ids)


def refund_paid_order(order: Order, *, restock: bool, by: str = "", note: str = "") -> bool:
    """End a paid order; reconciliation then sends the refund. Return False if it was not paid."""
    with acquire_order_lock(order.number), open_stock_transaction(order.sale):
        is_refunded = mark_order_refunded(order, RefundCause.STAFF, restock=restock, by=by, note=note)
    if is_refunded:
        log.info("Order %s is to be refunded", order)
    return is_refunded


def extend_hold(order: Order, pay_by: datetime, *, by: str = "", note: str = "") -> bool:
    """Move the deadline to `pay_by`. Return False unless `order` is pending with an earlier deadline."""
    with acquire_order_lock(order.number), open_stock_transaction(order.sale):
        if not Order.objects.filter(pk=order.pk, status=OrderStatus.PENDING, pay_by__lt=pay_by).update(
            pay_by=pay_by
        ):
            return False
        order.payments.update(grace_ends_at=None)
        note = f"{note}\nOrder {order} pay_by: {pay_by:%Y-%m-%d %H:%M:%S %Z}".strip()
        update_stock(order.sale, LedgerReason.EDITED, by=by, note=note)
        enqueue_order_mail(order.sale, [order.pk], EmailTopic.PLACED)
    return True


def revive_expired_order(order: Order, pay_by: datetime, *, by: str = "", note: str = "") -> bool:
    """Make an expired order pending until `pay_by`, at its original price. Return False if it is not expired.

    Raises ValidationError if the sale is paused, or the stock or the buyer's limit does not allow it.
    """
    with acquire_order_lock(order.number), open_stock_transaction(order.sale):
        if not Order.objects.filter(pk=order.pk, status=OrderStatus.EXPIRED).update(
            status=OrderStatus.PENDING, pay_by=pay_by, ended_at=None, units_returned=False
        ):
            return False
        # The row lock makes both checks hold until the commit, even if the product lock has expired.
        stock = Stock.objects.select_for_update().get(sale=order.sale_id)
        buyer_orders = Order.objects.filter(
            buyer=order.buyer_id, sale=order.sale_id, status__in=ACTIVE_STATUSES
        )
        if stock.paused:
            raise ValidationError(_("The sale is paused. Resume it first."))
        if (available := stock.sale.variants.get(name=order.variant).available) < order.quantity:
            message = _("Units needed: %(quantity)d. Units available: %(available)d.")
            raise ValidationError(message % {"quantity": order.quantity, "available": available})
        if buyer_orders.aggregate(units=Sum("quantity"))["units"] > stock.sale.limit_per_buyer:
            raise ValidationError(_("The buyer would be over the limit of %d.") % stock.sale.limit_per_buyer)
        order.payments.update(grace_ends_at=None)
        # A reversing entry: the `expired` entries must add up to the units of the expired orders.
        note = f"{note}\nOrder {order} revived".strip()
        update_stock(order.sale, LedgerReason.EXPIRED, {order.variant: -order.quantity}, by=by, note=note)
        enqueue_order_mail(order.sale, [order.pk], EmailTopic.PLACED)
    log.info("Order %s was revived", order)
    return True


def get_overdue_orders() -> QuerySet[Order]:
    """Return the pending orders past `pay_by`, except those with a started payment in its grace period."""
    now = timezone.now()
    # After downtime or a backlog, the period does not end before the query that was scheduled within it.
    in_grace = Payment.objects.filter(
        Q(grace_ends_at__gt=now) | Q(grace_ends_at__gt=F("follow_up_at")),
        order=OuterRef("pk"),
        state=PaymentState.STARTED,
    )
    return Order.objects.filter(UNPAID, ~Exists(in_grace), pay_by__lte=now)


def expire_overdue_orders() -> int:
    """Expire the overdue orders in batches, and return their count."""
    # The orders of a sale that made no progress are the oldest, and would fill every later batch.
    skipped_sale_ids: set[int] = set()
    expired_count = 0
    overdue = get_overdue_orders().order_by("pay_by").values_list("sale", "number", "pk")
    while batch := list(overdue.exclude(sale__in=skipped_sale_ids)[:EXPIRY_BATCH_SIZE]):
        orders_by_sale: dict[int, dict[str, int]] = defaultdict(dict)
        for sale_id, number, order_id in batch:
            orders_by_sale[sale_id][number] = order_id
        for sale in Sale.objects.filter(pk__in=orders_by_sale):
            order_ids = orders_by_sale[sale.pk]
            # Counted from now instead of from `pay_by`, so that the shop's own downtime does not consume it.
            now = timezone.now()
            grace_count = Payment.objects.filter(
                order__in=order_ids.values(), state=PaymentState.STARTED, grace_ends_at=None
            ).update(grace_ends_at=now + PAYMENT_GRACE_PERIOD, follow_up_at=now, follow_ups=0)
            count = expire_sale_orders(sale, order_ids)
            expired_count += count
            if not count and not grace_count:
                skipped_sale_ids.add(sale.pk)
    return expired_count


def expire_sale_orders(sale: Sale, order_ids: dict[str, int]) -> int:
    """Expire `order_ids`, keyed by number. An order whose lock, or whose product's, is held is skipped."""
    expired_ids = []
    with suppress(LockTimeout), try_order_locks(order_ids) as contended, open_stock_transaction(sale):
        locked_ids = [pk for number, pk in order_ids.items() if number not in contended]
        # Test the deadline again: staff may have extended it since the batch was read.
        expired_ids = end_pending_orders(
            sale, get_overdue_orders().filter(pk__in=locked_ids), OrderStatus.EXPIRED
        )
        enqueue_order_mail(sale, expired_ids, EmailTopic.EXPIRED)
    if expired_ids and not sale.rehearsal:
        numbers = {pk: number for number, pk in order_ids.items()}
        log.info("%s: orders expired: %s", sale, " ".join(numbers[pk] for pk in expired_ids))
    return len(expired_ids)


def end_pending_orders(
    sale: Sale, pending: QuerySet[Order], status: OrderStatus, *, by: str = "", note: str = ""
) -> list[int]:
    """Set the `pending` orders to `status`, release their units, and return their ids."""
    # Lock the order rows before the stock row, as a payment does, to prevent a deadlock.
    order_ids, changes = [], defaultdict[str, int](int)
    for pk, variant, quantity in (
        pending.order_by("pk").select_for_update().values_list("pk", "variant", "quantity")
    ):
        order_ids.append(pk)
        changes[variant] += quantity
    if order_ids:
        now = timezone.now()
        Order.objects.filter(pk__in=order_ids).update(status=status, ended_at=now, units_returned=True)
        Payment.objects.filter(order__in=order_ids, state=PaymentState.STARTED).update(follow_up_at=now)
        update_stock(sale, LedgerReason(status.value), changes, by=by, note=note)
    return order_ids
