"""Amounts and times as text in the active language, for pages, mail and the admin."""

from datetime import datetime
from decimal import Decimal

from babel import Locale
from babel.dates import format_datetime
from babel.numbers import format_currency
from django.conf import settings
from django.utils import timezone
from django.utils.translation import get_language, gettext


def get_locale() -> Locale:
    return Locale.parse(get_language() or settings.LANGUAGE_CODE, sep="-")


def format_money(amount: Decimal, currency: str = "") -> str:
    return format_currency(amount, currency or settings.SECKILL_CURRENCY, locale=get_locale())


def format_time(moment: datetime) -> str:
    """Format `moment` in the shop's time zone, followed by the UTC offset."""
    # Translators: a CLDR date pattern.
    pattern = gettext("MMM d, y, h:mm a")
    text = format_datetime(moment, pattern, tzinfo=timezone.get_current_timezone(), locale=get_locale())
    return f"{text} {format_utc_offset(timezone.localtime(moment))}"


def format_utc_offset(moment: datetime) -> str:
    """Return "UTC" or, for example, "UTC+08:00". An abbreviation such as CST names several zones."""
    offset = f"{moment:%z}"
    return f"UTC{offset[:3]}:{offset[3:5]}" if moment.utcoffset() else "UTC"
