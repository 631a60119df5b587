"""The read-only payment admin: refund actions, provider errors and export."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_money
from inventory.models import Sale
from orders.models import Payment
from orders.reports.export import export_payments
from seckill.admin.columns import make_time_column, render_badge, render_link, render_order_number
from seckill.admin.order_actions import ConfirmRefund, RetryRefund
from seckill.admin.orders import OrderSearchAdmin
from seckill.admin.sheets import build_export_response


class ProviderErrorFilter(admin.SimpleListFilter):
    title, parameter_name = _("last error"), "error"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("With an error, a partial refund or a dispute"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Payment]) -> QuerySet[Payment]:
        return queryset.exclude(last_error="") if self.value() else queryset


@admin.register(Payment)
class PaymentAdmin(OrderSearchAdmin):
    staff_actions = [RetryRefund, ConfirmRefund]
    fields = [
        *("render_order_link", "render_state", "format_amount", "provider", "reference"),
        *("started", "received", "refund_cause", "refunded", "refunded_amount", "refunded_manually"),
        *("follow_up", "follow_ups", "last_error"),
    ]
    list_display = [
        "started",
        "render_state",
        "format_amount",
        "provider",
        "reference",
        "render_order_link",
        "last_error",
    ]
    list_filter = ["state", ProviderErrorFilter]
    search_fields = ["reference"]
    order_id_lookup = "order__in"

    started = make_time_column(Payment, "started_at")
    received = make_time_column(Payment, "received_at")
    refunded = make_time_column(Payment, "refunded_at")
    follow_up = make_time_column(Payment, "follow_up_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Payment]:
        return Payment.objects.prefetch_related("order")

    def get_urls(self) -> list[URLPattern]:
        route = self.build_route("export/<int:sale_id>/", "export", self.export_sale, "orders.export_order")
        return [route, *super().get_urls()]

    def export_sale(self, request: HttpRequest, sale_id: int) -> StreamingHttpResponse:
        sale = get_object_or_404(Sale, pk=sale_id)
        chunks = export_payments(Payment.objects.filter(order__sale=sale))
        return build_export_response(request, chunks, f"payments-{sale.slug}")

    @admin.action(description=_("Export as CSV"), permissions=["export"])
    def export(self, request: HttpRequest, queryset: QuerySet[Payment]) -> StreamingHttpResponse:
        return build_export_response(request, export_payments(queryset), "payments")

    def get_summary_cells(self, row: Payment) -> list[object]:
        return [
            row,
            self.render_state(row),
            self.render_order_link(row),
            self.format_amount(row),
            row.last_error,
        ]

    @admin.display(description=_("order"))
    def render_order_link(self, payment: Payment) -> str:
        return render_link(payment.order, render_order_number(payment.order.number))

    @admin.display(description=_("state"))
    def render_state(self, payment: Payment) -> str:
        return render_badge(payment.state, payment.get_state_display())

    @admin.display(description=_("amount"))
    def format_amount(self, payment: Payment) -> str:
        return format_money(payment.amount, payment.currency)
