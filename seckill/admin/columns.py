"""Shared rendering of times, states and links in the admin."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from inventory.formatting import format_utc_offset
from inventory.models import Stock


def format_timestamp(moment: datetime) -> str:
    local_time = timezone.localtime(moment)
    return f"{local_time:%Y-%m-%d %H:%M:%S} {format_utc_offset(local_time)}"


def render_order_number(number: str) -> str:
    return format_html('<span class="order-number">{}</span>', number)


def render_badge(value: str, label: object) -> str:
    return format_html('<span class="badge badge-{}">{}</span>', value, label)


def render_state_badge(stock: Stock) -> str:
    state = stock.get_state(timezone.now())
    badge = render_badge(state, state.label) if stock.sale.published else render_badge("draft", _("draft"))
    if stock.sale.rehearsal:
        return format_html("{} {}", badge, render_badge("rehearsal", _("rehearsal")))
    return badge


def get_admin_url(model: type[Model], page: str, *args: object) -> str:
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}", args=args)


def render_link(row: Model, text: object = None, page: str = "change") -> str:
    return format_html('<a href="{}">{}</a>', get_admin_url(type(row), page, row.pk), text or row)


def make_time_column(model: type[Model], name: str) -> Callable[[Any, Model], str | None]:
    """Return a ModelAdmin display method that renders the field `name` with its UTC offset."""

    @admin.display(description=model._meta.get_field(name).verbose_name, ordering=name)  # type: ignore[union-attr]
    def render_time(self: Any, row: Model) -> str:
        if not (moment := getattr(row, name)):
            return "-"
        # A narrow column wraps before the UTC offset.
        parts = format_timestamp(moment).rsplit(" ", 1)
        return format_html('<span class="nowrap">{}</span> <span class="nowrap">{}</span>', *parts)

    return render_time
