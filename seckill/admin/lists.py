"""Keyset pagination and filters for tables with millions of rows: no OFFSET and no sorting."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ALL_VAR, ChangeList
from django.db.models import QuerySet, TextChoices
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inventory.models import Sale

CURSOR_PARAMETER = "id__lt"
MAX_SALES_IN_FILTER = 12
MAX_COUNTED_ROWS = 10_000


class KeysetChangeList(ChangeList):
    """Each page starts below the last id of the previous page, so inserts do not shift it."""

    is_keyset_paginated = True

    def get_results(self, request: HttpRequest) -> None:
        rows = list(self.queryset[: self.list_per_page + 1])
        self.result_list = rows[: self.list_per_page]
        self.result_count = self.full_result_count = len(rows)
        self.show_admin_actions = bool(rows)
        self.can_show_all = self.multi_page = False
        # Remove these parameters from links, so that a new filter or search starts at the first page.
        self.params.pop(CURSOR_PARAMETER, None)
        self.params.pop(ALL_VAR, None)
        self.filter_params.pop(ALL_VAR, None)
        self.newest_url = self.filter_params.pop(CURSOR_PARAMETER, None) and self.get_query_string()
        self.older_url = len(rows) > self.list_per_page and self.get_query_string(
            {CURSOR_PARAMETER: rows[-2].pk}
        )
        if self.model_admin.shows_total:  # type: ignore[attr-defined]
            self.count_rows(request)

    def count_rows(self, request: HttpRequest) -> None:
        """Count the matching rows of all pages, up to `MAX_COUNTED_ROWS` unless the query has `all`."""
        rows = self.get_queryset(request) if self.newest_url else self.queryset
        if not (self.newest_url or self.older_url):
            self.total = len(self.result_list)
        elif self.show_all:
            self.total = rows.count()
        else:
            self.total = rows.values("pk")[: MAX_COUNTED_ROWS + 1].count()
            if self.total > MAX_COUNTED_ROWS:
                self.total, self.count_all_url = MAX_COUNTED_ROWS, self.get_query_string({ALL_VAR: ""})

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        return ["-pk"]


class KeysetPaginatedAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    change_list_template = "admin/seckill/keyset_list.html"
    list_per_page = 50
    list_select_related = ()  # Use prefetching: with a join, the planner may sort the whole table.
    show_facets = admin.ShowFacets.NEVER
    shows_total = False
    sortable_by = ()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return KeysetChangeList


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Denies add, change and delete to every user, including superusers."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


class PartialIndexFilter(admin.SimpleListFilter):
    """Filters a column whose partial index excludes `unindexed_value`."""

    parameter_name: str
    choices_class: type[TextChoices]
    unindexed_value: str

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return self.choices_class.choices

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        # SQLite uses a partial index only if the query repeats its condition.
        if self.value() and self.value() != self.unindexed_value:
            queryset = queryset.exclude(**{self.parameter_name: self.unindexed_value})
        return queryset.filter(**{self.parameter_name: self.value()}) if self.value() else queryset


class SaleFilter(admin.SimpleListFilter):
    """Lists the most recently opened sales. Any other sale links here from its live page."""

    title = _("sale")
    parameter_name = "sale"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        latest = Sale.objects.filter(opens_at__lte=timezone.now()).order_by("-opens_at")[:MAX_SALES_IN_FILTER]
        self.selected_sale = Sale.objects.filter(slug=self.value()).first() if self.value() else None
        return [(sale.slug, sale.slug) for sale in dict.fromkeys([*latest, self.selected_sale]) if sale]

    def has_output(self) -> bool:
        return True  # Otherwise Django ignores a filter without choices, and lists every row.

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not self.value():
            return queryset
        return queryset.filter(sale=self.selected_sale) if self.selected_sale else queryset.none()
