"""Finds a buyer by e-mail address, and exports the data that the shop stores about them."""

import json
from typing import Any

from allauth.account.models import EmailAddress
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Q, QuerySet
from django.utils import timezone

from orders.models import AddressChange, Delivery, MailLanguage, Order, Payment, Shipment

ACCOUNT_FIELDS = ("username", "email", "first_name", "last_name", "is_active", "date_joined", "last_login")
ORDER_FIELDS = (
    *("number", "reference", "sku", "variant", "quantity", "unit_price", "shipping_fee", "total", "currency"),
    *("status", "placed_at", "pay_by", "paid_at", "ended_at"),
)
PAYMENT_FIELDS = (
    *("provider", "reference", "amount", "currency", "state", "started_at", "received_at"),
    *("refund_cause", "refunded_amount", "refunded_at"),
)


def find_address_owners(email: str) -> list[User]:
    """Return the account that verified `email` or, if there is none, those whose primary address it is."""
    email = email.strip().lower()
    if "@" not in email:  # Staff and test buyers can have an empty address.
        return []
    verified_owners: list[User] = EmailAddress.objects.get_users_for(email)
    return verified_owners or list(User.objects.filter(email=email))


def get_buyer(email: str) -> User:
    """Raise ValidationError unless `email` identifies exactly one account."""
    buyers = find_address_owners(email)
    if not buyers:
        raise ValidationError(f"No account has the address {email!r}.")
    if len(buyers) > 1:
        usernames = ", ".join(buyer.username for buyer in buyers)
        raise ValidationError(f"Several accounts have the address {email!r}: {usernames}. Use the admin.")
    return buyers[0]


def get_log_entries(buyer: User) -> QuerySet[LogEntry]:
    """Return the admin's log entries about `buyer` and the buyer's addresses, orders and payments."""
    related_rows: list[QuerySet[Any]] = [
        User.objects.filter(pk=buyer.pk),
        EmailAddress.objects.filter(user=buyer),
        Order.objects.filter(buyer=buyer),
        Payment.objects.filter(order__buyer=buyer),
    ]
    condition = Q()
    for rows in related_rows:
        object_ids = [str(pk) for pk in rows.values_list("pk", flat=True)]
        condition |= Q(content_type=ContentType.objects.get_for_model(rows.model), object_id__in=object_ids)
    return LogEntry.objects.filter(condition).order_by("pk")


def export_buyer(buyer: User) -> bytes:
    """Return JSON in UTF-8. It omits credentials and the names of staff."""
    orders = Order.objects.filter(buyer=buyer).select_related("sale__product").order_by("pk")
    data = {
        "exported_at": timezone.now(),
        "account": {name: getattr(buyer, name) for name in ACCOUNT_FIELDS},
        "email_addresses": list(
            EmailAddress.objects.filter(user=buyer).values("email", "verified", "primary")
        ),
        "mail_language": MailLanguage.objects.filter(buyer=buyer).values_list("code", flat=True).first(),
        "accepted_terms": list(buyer.terms_acceptances.values("version", "accepted_at")),
        "orders": [serialize_order(order) for order in orders],
        "staff_actions": [
            {"at": entry.action_time, "subject": entry.object_repr, "message": entry.get_change_message()}
            for entry in get_log_entries(buyer)
        ],
    }
    return (json.dumps(data, cls=DjangoJSONEncoder, ensure_ascii=False, indent=2) + "\n").encode()


def serialize_order(order: Order) -> dict[str, Any]:
    delivery_fields = [field.name for field in Delivery._meta.fields if not field.primary_key]
    return {
        "sale": order.sale.slug,
        "product": order.sale.product.name,
        **{name: getattr(order, name) for name in ORDER_FIELDS},
        "delivery": Delivery.objects.filter(order=order).values(*delivery_fields).first(),
        "address_changes": list(AddressChange.objects.filter(order=order).values("changed_at", "previous")),
        "shipment": Shipment.objects.filter(order=order).values("carrier", "tracking", "shipped_at").first(),
        "payments": list(order.payments.order_by("pk").values(*PAYMENT_FIELDS)),
    }
