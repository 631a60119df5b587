"""`{% load shop_settings %}`: the shop settings, and what they mean for an order, in pages and mail."""

from contextlib import suppress

from django import template

from orders.errors import TRANSIENT_ERRORS
from orders.shop.cache import get_settings_cache
from orders.shop.models import ShopSettings
from orders.shop.terms import find_order_acceptance, must_accept_before_paying
from orders.shop.transfers import get_payment_instructions

register = template.Library()
register.simple_tag(find_order_acceptance)
register.simple_tag(get_payment_instructions)
register.simple_tag(must_accept_before_paying)


@register.simple_tag(takes_context=True)
def get_shop(context: template.Context) -> ShopSettings | None:
    """Return the settings, or None if this process has never been able to load them.

    The 500 and 503 pages have neither `request` nor `public_path`, and must not query: the database
    may be unresponsive, and the gateway renders its 503 page on the event loop.
    """
    cache = get_settings_cache()
    if "request" in context or "public_path" in context:
        with suppress(*TRANSIENT_ERRORS):
            return cache.get_or_load()
    return cache.last_loaded
