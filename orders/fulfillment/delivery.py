"""Saving an order's address, which also sets its shipping fee.

Payment, expiry and shipment take the same lock on the order's row, so none of them interleaves with a save.
"""

import json
from collections.abc import Mapping
from decimal import Decimal
from hashlib import sha256

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext as _

from orders.fulfillment.addresses import DELIVERY_FIELDS, format_delivery, get_country_name
from orders.fulfillment.rates import read_destinations
from orders.models import ACTIVE_STATUSES, Delivery, Order, OrderStatus, PaymentState, Shipment
from orders.payments.reconciliation import reconcile_payment

Details = Mapping[str, str]  # A value for each of DELIVERY_FIELDS.


class StaleDeliveryError(Exception):
    """The stored details are not the ones that the form displayed."""


class PaymentStartedError(Exception):
    """The shipping fee would change while a payment of the previous total is started."""


def read_delivery(order: Order) -> Details | None:
    details: Details | None = Delivery.objects.filter(order=order).values(*DELIVERY_FIELDS).first()
    return details


def hash_details(details: Details | None) -> str:
    """Return the version of `details`. It ignores the kind of line break, which a browser submits as CRLF."""
    if not details:
        return ""
    return sha256(json.dumps([details[name].splitlines() for name in DELIVERY_FIELDS]).encode()).hexdigest()


def save_delivery(order: Order, details: Details, version: str, *, by: str = "") -> bool:
    """Replace the details whose hash is `version`. Return False if `details` are unedited or already stored.

    `by` is a staff user name, or empty for the buyer. Raises StaleDeliveryError or ValidationError.
    """
    try:
        return write_delivery(order, details, version, by)
    except PaymentStartedError:
        # Close them outside the transaction. If one has succeeded, the retry finds a paid order.
        for payment in order.payments.filter(state=PaymentState.STARTED).select_related("order__sale"):
            reconcile_payment(payment, close=True)
    try:
        return write_delivery(order, details, version, by)
    except PaymentStartedError:
        message = _("A payment may be on its way, so the country was not changed. Try again soon.")
        raise ValidationError(message) from None


@transaction.atomic(durable=True)
def write_delivery(order: Order, details: Details, version: str, by: str) -> bool:
    order.refresh_from_db(fields=["status", "shipping_fee"], from_queryset=Order.objects.select_for_update())
    stored = read_delivery(order)
    if hash_details(details) in (version, hash_details(stored)):
        return False
    if order.status not in ACTIVE_STATUSES:
        raise ValidationError(_("Nothing was changed: the order has ended."))
    if Shipment.objects.filter(order=order).exists():
        raise ValidationError(_("The order has been shipped, so its address can no longer be changed."))
    if version != hash_details(stored):
        raise StaleDeliveryError
    fee = compute_fee(order, stored["country"] if stored else "", details["country"], is_staff=bool(by))
    if fee != order.shipping_fee:
        if order.payments.filter(state=PaymentState.STARTED).exists():
            raise PaymentStartedError
        order.shipping_fee = fee
        order.save(update_fields=["shipping_fee"])
    Delivery(order=order, **details).save(force_insert=not stored)
    if stored:
        order.address_changes.create(by=by, previous=format_delivery(stored))
    return True


def compute_fee(order: Order, previous_country: str, country: str, *, is_staff: bool) -> Decimal:
    """Return the order's fee for `country`, or raise ValidationError if it may not be sent there."""
    if country == previous_country:
        return (
            order.shipping_fee
        )  # A later change of the rates does not affect a fee that the buyer has seen.
    fee = read_destinations(order).get_fee(country)
    if fee is None:
        raise ValidationError(_("The shop does not ship to %s.") % get_country_name(country))
    if order.status == OrderStatus.PENDING:
        return fee
    # A paid total is final. Staff may waive the difference, as they did if they recorded a payment for
    # an order without a country.
    if fee != order.shipping_fee and previous_country and not is_staff:
        message = _("Shipping to %s has another fee than you paid. Ask the shop to change it.")
        raise ValidationError(message % get_country_name(country))
    return order.shipping_fee


def is_address_missing(order: Order) -> bool:
    """Return whether `order` needs an address before its total is final and it can be paid online."""
    if not order.sale.requires_delivery:
        return False
    if not (details := read_delivery(order)):
        return True
    # A free-text address has no country. It suffices if the country does not matter.
    return not details["country"] and not read_destinations(order).is_unrestricted
