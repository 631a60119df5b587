"""The staff provider: payments that staff record and refund, such as cash or a bank transfer."""

from decimal import Decimal

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from orders.backoff import get_retry_time
from orders.models import Order, Payment
from orders.payments.providers import RefundStatus
from orders.payments.transitions import record_received_payment

MAX_REFERENCE_LENGTH = 255


def record_payment(order: Order, reference: str, amount: Decimal | None = None) -> Payment:
    """Record `amount`, by default the order's total. Idempotent for one `order` and `reference`."""
    if not 0 < len(reference := reference.strip()) <= MAX_REFERENCE_LENGTH:
        raise ValidationError(_("Give a reference of at most %d characters.") % MAX_REFERENCE_LENGTH)
    fields = {"amount": amount or order.total, "currency": order.currency, "follow_up_at": get_retry_time(0)}
    payment, _created = order.payments.get_or_create(provider="staff", reference=reference, defaults=fields)
    record_received_payment(payment, payment.amount, payment.currency, reference)
    payment.refresh_from_db()
    return payment


def check_payment(payment: Payment, *, close: bool) -> None:
    """Complete an interrupted `record_payment`, the only cause of a started staff payment."""
    record_received_payment(payment, payment.amount, payment.currency, payment.reference)


def sync_refunds(payment: Payment, *, create: bool, retry: bool) -> RefundStatus:
    return RefundStatus(needs_staff=True)
