"""The interface of a payment provider. Each provider is a module of this package."""

from dataclasses import dataclass
from decimal import Decimal
from importlib import import_module
from typing import Protocol, cast

from django.conf import settings

from inventory.models import Sale
from orders.models import Payment


class ProviderError(Exception):
    """The provider is unreachable or rejected the request. The call is safe to retry."""


@dataclass(frozen=True)
class RefundStatus:
    """The provider's record of the refunds and disputes of one payment."""

    refunded_amount: Decimal = Decimal(0)  # Succeeded refunds and lost disputes.
    pending_amount: Decimal = Decimal(0)
    dispute_open: bool = False
    dispute_lost: bool = False
    needs_staff: bool = False  # The shop creates no refund until staff request one.
    message: str = ""  # For staff; stored in `Payment.last_error`.

    @property
    def in_progress(self) -> bool:
        """Whether the provider may still return money, so that another refund could pay twice."""
        return bool(self.pending_amount) or self.dispute_open


class Provider(Protocol):
    def start_payment(self, payment: Payment) -> str:
        """Return the URL of the page where the buyer pays. Never called for the `staff` provider."""

    def check_payment(self, payment: Payment, *, close: bool) -> None:
        """Record the outcome of a started payment. With `close`, cancel it if it is still unpaid."""

    def sync_refunds(self, payment: Payment, *, create: bool, retry: bool) -> RefundStatus:
        """Return the refund status. With `create`, first refund the remainder, unless a refund or dispute
        is in progress, or a refund has failed and `retry` is false.
        """


def get_provider(name: str) -> Provider:
    return cast(Provider, import_module(f"orders.payments.{name}"))


def get_provider_name(sale: Sale) -> str | None:
    """Return the provider that buyers of `sale` pay through, or None if only staff record payments."""
    if settings.STRIPE_SECRET_KEY and not sale.rehearsal:
        return "stripe"
    return "demo" if settings.SECKILL_DEMO else None
