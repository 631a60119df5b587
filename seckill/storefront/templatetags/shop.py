"""`{% load shop %}`: template filters that format in the active language."""

import re
from datetime import datetime
from decimal import Decimal

from babel.units import format_unit
from django import template
from django.utils.html import format_html

from inventory.formatting import format_money, format_time, get_locale

TIME_UNITS_BY_SECONDS = {86400: "day", 3600: "hour", 60: "minute", 1: "second"}

register = template.Library()


register.filter("money", format_money)
register.filter("when", format_time)


@register.filter("time_tag")
def render_time_tag(moment: datetime) -> str:
    """`localizeTimes` in clock.js rewrites the text in the browser's time zone."""
    return format_html(
        '<time datetime="{}">{}</time>', moment.isoformat(timespec="seconds"), format_time(moment)
    )


@register.filter("duration")
def format_duration(seconds: int) -> str:
    """Use the largest unit that divides `seconds`, because rounding could overstate the time to pay."""
    unit = next(unit for unit in TIME_UNITS_BY_SECONDS if seconds % unit == 0)
    return format_unit(seconds // unit, f"duration-{TIME_UNITS_BY_SECONDS[unit]}", locale=get_locale())


@register.filter("percent_off")
def compute_discount_percent(price: Decimal, usual_price: Decimal | None) -> int:
    """Round down, so that the discount is never overstated."""
    return max(0, int(100 - 100 * price / usual_price)) if usual_price else 0


@register.filter("back_to_sale")
def build_next_query(path: str) -> str:
    """Return `?next=` for a mailed link. Anyone can trigger that mail, so `path` must be a sale's."""
    sale = re.match(r"/sales/[-\w]{1,64}/", path, re.ASCII)
    return f"?next={sale[0]}" if sale else ""
