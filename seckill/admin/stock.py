"""Read-only pages for stock rows, the ledger and lock removals."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from inventory.models import LedgerEntry, LedgerReason, Stock
from locks.django.admin import RemovalAdmin
from locks.django.models import Removal
from seckill.admin.columns import make_time_column, render_link
from seckill.admin.lists import KeysetPaginatedAdmin, PartialIndexFilter, ReadOnlyAdmin, SaleFilter


@admin.register(Stock)
class StockAdmin(ReadOnlyAdmin):
    list_display = fields = ("render_live_link", "units", "get_held_units", "sold", "available", "paused")
    list_display_links = None
    list_per_page = 50
    list_select_related = ["sale"]
    search_fields = ["sale__slug"]

    @admin.display(description=_("sale"), ordering="sale__slug")
    def render_live_link(self, stock: Stock) -> str:
        return render_link(stock.sale, page="live")

    @admin.display(description=_("held"))
    def get_held_units(self, stock: Stock) -> int:
        return stock.held


class ReasonFilter(PartialIndexFilter):
    title = _("reason")
    parameter_name, choices_class, unindexed_value = "reason", LedgerReason, LedgerReason.ORDERED


@admin.register(LedgerEntry)
class LedgerAdmin(ReadOnlyAdmin, KeysetPaginatedAdmin):
    list_display_links = None
    list_filter = [SaleFilter, ReasonFilter]

    time = make_time_column(LedgerEntry, "at")

    def get_list_display(self, request: HttpRequest) -> Any:
        # Notes on cancellations and refunds can name buyers.
        note = ["note"] if request.user.has_perm("orders.view_order") else []
        return ["time", "sale", "reason", "variant", "format_change", "by", *note]

    def get_fields(self, request: HttpRequest, obj: LedgerEntry | None = None) -> Any:
        return self.get_list_display(request)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Reject filters such as `?note__contains=`, which would reveal a hidden note."""
        return not lookup.startswith("note") and super().lookup_allowed(lookup, value, request)

    def get_queryset(self, request: HttpRequest) -> QuerySet[LedgerEntry]:
        return LedgerEntry.objects.prefetch_related("sale")

    @admin.display(description=_("change"))
    def format_change(self, entry: LedgerEntry) -> str:
        return f"{entry.change:+}" if entry.change else ""


admin.site.unregister(Removal)


@admin.register(Removal)
class LockRemovalAdmin(RemovalAdmin):
    list_display = ["time", "describe_lock", "holder", "cause", "by"]
    readonly_fields = ["time"]

    time = make_time_column(Removal, "at")
