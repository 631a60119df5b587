"""Acceptance of the terms. It is a prerequisite of a pass, which `orders.nonces` enforces."""

from collections.abc import Iterable

from orders.models import Order
from orders.shop.cache import get_shop_settings
from orders.shop.models import TermsAcceptance


def accept_terms(buyer_id: int, version_id: int) -> None:
    """Idempotent: a repeat keeps the first `accepted_at`."""
    TermsAcceptance.objects.get_or_create(buyer_id=buyer_id, version_id=version_id)


def find_order_acceptance(order: Order) -> TermsAcceptance | None:
    return select_acceptance(order, TermsAcceptance.objects.filter(buyer=order.buyer_id))


def select_acceptance(order: Order, acceptances: Iterable[TermsAcceptance]) -> TermsAcceptance | None:
    """Return the last of the buyer's `acceptances` before `order` was placed.

    An order that is older than the terms has the first one before it was paid or ended. Acceptances
    are never updated, so the result for an order cannot change once it has one.
    """
    ordered = sorted(acceptances, key=lambda acceptance: acceptance.accepted_at)
    if earlier := [each for each in ordered if each.accepted_at <= order.placed_at]:
        return earlier[-1]
    settled_at = order.paid_at or order.ended_at
    return ordered[0] if ordered and (not settled_at or ordered[0].accepted_at <= settled_at) else None


def must_accept_before_paying(order: Order) -> bool:
    """Return True for an order that was placed before the shop had terms, until its buyer accepts."""
    return bool(get_shop_settings().terms_version_id) and not find_order_acceptance(order)
