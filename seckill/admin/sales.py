"""The list of sales, and the live, export, import and audit views."""

from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_money
from inventory.models import Sale
from orders.reports.audit import audit_sales
from orders.reports.export import export_orders
from orders.reports.stored_units import get_unit_counts
from seckill.admin import live, sheets
from seckill.admin.actions import StaffActionAdmin, get_selected_ids, parse_ids
from seckill.admin.columns import make_time_column, render_link, render_state_badge
from seckill.admin.history import log_staff_action
from seckill.admin.sale_actions import Close, Delete, Pause, Publish, Restock, Resume
from seckill.admin.sale_form import SaleFormAdmin

VIEW_PERMISSION, AUDIT_PERMISSION = "inventory.view_sale", "inventory.audit_sale"


class PhaseFilter(admin.SimpleListFilter):
    title = _("time")
    parameter_name = "phase"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [("upcoming", _("upcoming")), ("running", _("running")), ("closed", _("closed"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Sale]) -> QuerySet[Sale]:
        now = timezone.now()
        phases = {
            "upcoming": {"opens_at__gt": now},
            "running": {"opens_at__lte": now, "closes_at__gt": now},
            "closed": {"closes_at__lte": now},
        }
        return queryset.filter(**phases.get(self.value() or "", {}))


@admin.register(Sale)
class SaleAdmin(SaleFormAdmin, StaffActionAdmin):
    staff_actions = [Publish, Pause, Resume, Restock, Close, Delete]
    actions = ["audit_selected"]
    detail_view_name = "live"

    list_display = [
        *("render_live_link", "product", "render_state", "format_price"),
        *("format_units_left", "render_order_units", "opens", "closes"),
    ]
    list_display_links = None
    list_filter = [PhaseFilter, "published", "rehearsal"]
    list_per_page = 50
    ordering = ["-pk"]
    search_fields = ["slug", "product__name", "product__sku"]

    opens = make_time_column(Sale, "opens_at")
    closes = make_time_column(Sale, "closes_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Sale]:
        return Sale.objects.select_related("product", "stock")

    def get_summary_cells(self, row: Sale) -> list[object]:
        return [self.render_live_link(row), row.product, self.render_state(row), self.format_units_left(row)]

    @admin.display(description=_("sale"), ordering="slug")
    def render_live_link(self, sale: Sale) -> str:
        return render_link(sale, page="live")

    @admin.display(description=_("state"))
    def render_state(self, sale: Sale) -> str:
        return render_state_badge(sale.stock)

    @admin.display(description=_("price"), ordering="price")
    def format_price(self, sale: Sale) -> str:
        return format_money(sale.price, sale.currency)

    @admin.display(description=_("units"), ordering="stock__available")
    def format_units_left(self, sale: Sale) -> str:
        return _("%(available)d of %(units)d left") % vars(sale.stock)

    @admin.display(description=_("units in orders"))
    def render_order_units(self, sale: Any) -> str:
        return render_to_string("admin/seckill/order_units.html", {"count": sale.unit_count})

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        counts = get_unit_counts([sale.pk for sale in changelist.result_list])
        for sale in changelist.result_list:
            sale.unit_count = counts.get(sale.pk)
        return changelist

    def get_urls(self) -> list[URLPattern]:
        figures_view = partial(self.live_view, template="figures")
        import_view = partial(sheets.handle_import, self)
        return [
            self.build_route("<int:pk>/live/", "live", self.live_view, VIEW_PERMISSION),
            self.build_route("<int:pk>/figures/", "figures", figures_view, VIEW_PERMISSION),
            self.build_route("<int:pk>/export/", "export", self.export_view, "orders.export_order"),
            self.build_route("audit/", "audit", self.audit_view, AUDIT_PERMISSION),
            self.build_route("import/", "import", import_view, *sheets.IMPORT_PERMISSIONS),
            self.build_route("import/template/", "template", sheets.download_template, VIEW_PERMISSION),
            *super().get_urls(),
        ]

    def live_view(self, request: HttpRequest, pk: int, template: str = "live") -> HttpResponse:
        sale = get_object_or_404(self.get_queryset(request), pk=pk)
        context = {"buttons": self.get_buttons(request, sale), **live.build_live_context(sale)}
        return self.render_page(request, template, title=sale.product.name, **context)

    def export_view(self, request: HttpRequest, pk: int) -> HttpResponseBase:
        sale = get_object_or_404(Sale, pk=pk)
        return sheets.build_export_response(request, export_orders(sale.orders.all()), f"orders-{sale.slug}")

    def audit_view(self, request: HttpRequest) -> HttpResponse:
        ids = parse_ids(request)
        sales = Sale.objects.filter(pk__in=ids) if ids else Sale.objects.all()
        findings = audit_sales(sales)
        subject = ", ".join(map(str, sales)) if ids else str(_("All sales"))
        log_staff_action(request, subject, _("Audited. Differences: %d.") % len(findings))
        return self.render_page(request, "audit", title=_("Audit"), subtitle=subject, findings=findings)

    def has_audit_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(AUDIT_PERMISSION)

    @admin.action(description=_("Audit"), permissions=["audit"])
    def audit_selected(self, request: HttpRequest, selection: QuerySet[Sale]) -> HttpResponse:
        return redirect(self.build_action_url("audit", get_selected_ids(request, selection)))

    def has_delete_permission(self, request: HttpRequest, obj: Sale | None = None) -> bool:
        return False  # Django's delete view loads every order and does not acquire the product lock.
