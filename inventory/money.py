"""Validation of amounts and prices."""

from decimal import Decimal

from babel.numbers import get_currency_precision
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

# For other currencies the minimum depends on the exchange rate to the account's settlement currency.
STRIPE_MINIMUM_CHARGES = {
    **dict.fromkeys(["AUD", "BRL", "CAD", "CHF", "EUR", "INR", "NZD", "SGD", "USD"], "0.50"),
    **dict.fromkeys(["ARS", "COP", "IDR", "ILS", "PHP", "RUB", "ZAR"], "0.50"),
    **{"AED": "2", "CZK": "15", "DKK": "2.50", "GBP": "0.30", "HKD": "4", "HUF": "175", "JPY": "50"},
    **{"MXN": "10", "MYR": "2", "NOK": "3", "PLN": "2", "RON": "2", "SEK": "3", "THB": "10", "KRW": "50"},
}


def get_default_currency() -> str:
    return str(settings.SECKILL_CURRENCY)


def validate_amount(amount: Decimal, currency: str = "") -> None:
    currency = currency or settings.SECKILL_CURRENCY
    if amount <= 0:
        raise ValidationError(_("An amount must be more than zero."))
    if amount % 1 and not get_currency_precision(currency):
        raise ValidationError(_("%s has no fractions: give a whole amount.") % currency)


def validate_price(price: Decimal, currency: str) -> None:
    if price < 0:
        raise ValidationError(_("A price cannot be negative. 0 makes the sale free."))
    if price:
        validate_amount(price, currency)


def validate_minimum_price(price: Decimal, currency: str) -> None:
    """Reject a `price` that Stripe would not charge, because no buyer could pay for one unit."""
    minimum = Decimal(STRIPE_MINIMUM_CHARGES.get(currency, 0))
    if settings.STRIPE_SECRET_KEY and 0 < price < minimum:
        message = _("Stripe charges at least %(minimum)s %(currency)s. Set a price of at least that.")
        raise ValidationError(message % {"minimum": minimum, "currency": currency})
