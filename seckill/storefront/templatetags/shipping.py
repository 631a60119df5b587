"""`{% load shipping %}`: a sale's destinations and fees."""

from decimal import Decimal

from django import template
from django.utils.translation import gettext as _

from inventory.models import Sale
from orders.fulfillment.addresses import list_countries
from orders.fulfillment.rates import read_destinations

register = template.Library()


@register.simple_tag
def list_shipping_fees(sale: Sale) -> list[tuple[str, Decimal]]:
    """Return (destination names, fee) for each distinct fee, lowest first, then for all other countries."""
    destinations = read_destinations(sale)
    if destinations.is_unrestricted:
        return []
    fees, rows = dict(destinations.fees), []
    countries = [(code, name) for code, name in list_countries() if code in fees]
    for fee in sorted(set(fees.values())):
        rows.append((_(", ").join(name for code, name in countries if fees[code] == fee), fee))
    if destinations.other_fee is not None:
        rows.append((_("All other countries") if fees else _("All countries"), destinations.other_fee))
    return rows
