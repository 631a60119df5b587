"""Keeps the limit per buyer in force across an erasure and a new sign-up with the same address."""

from collections.abc import Iterable

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from orders.models import Order, OrderStatus
from orders.shop.models import TermsAcceptance
from orders.support.models import ErasedAddress


def get_counted_orders() -> QuerySet[Order]:
    """Return the paid orders of sales that have not closed. An erased buyer has no pending order."""
    return Order.objects.filter(status=OrderStatus.PAID, sale__closes_at__gt=timezone.now())


def hash_address(email: str) -> str:
    return salted_hmac("orders.support.limits", email.lower(), algorithm="sha256").hexdigest()


def store_address_digests(buyer: User, emails: Iterable[str]) -> None:
    if get_counted_orders().filter(buyer=buyer).exists():
        ErasedAddress.objects.bulk_create(
            ErasedAddress(buyer=buyer, digest=hash_address(email)) for email in emails
        )


def transfer_counted_orders(new_buyer: User) -> None:
    """Assign to `new_buyer` the counted orders of the erased account that had the same e-mail address."""
    digests = ErasedAddress.objects.filter(digest=hash_address(new_buyer.email))
    if erased_ids := list(digests.values_list("buyer", flat=True)):
        with transaction.atomic():
            get_counted_orders().filter(buyer__in=erased_ids).update(buyer=new_buyer)
            # An order's acceptance of the terms is looked up through its buyer.
            acceptances = TermsAcceptance.objects.filter(buyer__in=erased_ids).order_by("accepted_at")
            copies = [
                TermsAcceptance(buyer=new_buyer, **values)
                for values in acceptances.values("version_id", "accepted_at")
            ]
            TermsAcceptance.objects.bulk_create(copies, ignore_conflicts=True)
            ErasedAddress.objects.filter(buyer__in=erased_ids).delete()


def delete_expired_digests() -> None:
    ErasedAddress.objects.filter(~Exists(get_counted_orders().filter(buyer=OuterRef("buyer")))).delete()
