"""The demo provider: a local page that transfers no money. It is available only with SECKILL_DEMO."""

from decimal import Decimal

from django.urls import reverse
from django.utils import timezone

from orders.models import Order, OrderStatus, Payment, PaymentState
from orders.payments.providers import RefundStatus
from orders.payments.transitions import abandon_payment, record_received_payment

LATE_PAYMENT_PREFIX = "demo-late"


def start_payment(payment: Payment) -> str:
    return reverse("demo_payment", args=[payment.key])


def check_payment(payment: Payment, *, close: bool) -> None:
    if payment.reference.startswith(LATE_PAYMENT_PREFIX):
        if payment.order.status != OrderStatus.PENDING:
            record_received_payment(payment, payment.amount, payment.currency, payment.reference)
    elif close:
        abandon_payment(payment)


def sync_refunds(payment: Payment, *, create: bool, retry: bool) -> RefundStatus:
    return RefundStatus(
        refunded_amount=Decimal(0) if payment.state == PaymentState.COUNTED else payment.amount
    )


def schedule_late_payment(payment: Payment) -> None:
    """Move the order's deadline and the end of the grace period to now. The payment arrives after expiry."""
    now = timezone.now()
    if Payment.objects.filter(pk=payment.pk, received_at=None).update(
        state=PaymentState.STARTED,
        reference=f"{LATE_PAYMENT_PREFIX}-{payment.pk}",
        follow_up_at=now,
        grace_ends_at=now,
    ):
        Order.objects.filter(pk=payment.order_id, status=OrderStatus.PENDING, pay_by__gt=now).update(
            pay_by=now
        )
