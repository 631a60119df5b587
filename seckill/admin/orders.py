"""The read-only order admin: search, staff actions and export."""

from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import linebreaksbr
from django.urls import URLPattern, reverse
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_money
from inventory.models import Sale
from orders.fulfillment.addresses import format_delivery
from orders.fulfillment.delivery import read_delivery
from orders.models import UNPAID, Order, OrderStatus, Payment
from orders.reports.export import export_orders, export_orders_as_xlsx
from orders.shop.terms import find_order_acceptance
from orders.support.search import MAX_MATCHES, search_order_ids
from seckill.admin import shipping
from seckill.admin.actions import StaffActionAdmin
from seckill.admin.columns import (
    format_timestamp,
    make_time_column,
    render_badge,
    render_link,
    render_order_number,
)
from seckill.admin.lists import (
    CURSOR_PARAMETER,
    KeysetPaginatedAdmin,
    PartialIndexFilter,
    ReadOnlyAdmin,
    SaleFilter,
)
from seckill.admin.order_actions import Cancel, ExtendHold, RecordPayment, Refund
from seckill.admin.sheets import build_export_response

MAX_SEARCH_RESULTS = 1000


class OrderSearchAdmin(ReadOnlyAdmin, KeysetPaginatedAdmin, StaffActionAdmin):
    """The base of the order and payment lists, which have the same search and export permission."""

    order_id_lookup: str
    actions = ["export"]
    search_help_text = _(
        "A reference, order number, recipient, phone, payment reference, user name "
        "or part of an email address."
    )

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        order_ids = search_order_ids(search_term)
        if len(order_ids) >= MAX_MATCHES and CURSOR_PARAMETER not in request.GET:
            message = _("Many orders match, so older ones may be missing. Type more to narrow the search.")
            messages.warning(request, message)
        return queryset.filter(**{self.order_id_lookup: order_ids}), False

    def has_export_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("orders.export_order")


class StatusFilter(PartialIndexFilter):
    title = _("status")
    parameter_name, choices_class, unindexed_value = "status", OrderStatus, OrderStatus.PENDING

    def queryset(self, request: HttpRequest, queryset: QuerySet[Order]) -> QuerySet[Order]:
        if self.value() != OrderStatus.PENDING:
            return super().queryset(request, queryset)
        # The expiry index finds a small set quickly. A large set is mostly the newest rows.
        pending = Order.objects.filter(UNPAID).order_by("pay_by")
        pending_ids = list(pending.values_list("pk", flat=True)[:MAX_SEARCH_RESULTS])
        return queryset.filter(
            Q(pk__in=pending_ids) if len(pending_ids) < MAX_SEARCH_RESULTS else Q(status=OrderStatus.PENDING)
        )


class PaymentInline(admin.TabularInline):  # type: ignore[type-arg]
    model = Payment
    fields = readonly_fields = (
        "render_payment_link",
        "format_total",
        "state",
        "received",
        "refund_cause",
        "last_error",
    )
    can_delete, max_num = False, 0

    received = make_time_column(Payment, "received_at")

    @admin.display(description=_("payment"))
    def render_payment_link(self, payment: Payment) -> str:
        return render_link(payment)

    @admin.display(description=_("amount"))
    def format_total(self, payment: Payment) -> str:
        return format_money(payment.amount, payment.currency)


@admin.register(Order)
class OrderAdmin(OrderSearchAdmin):
    staff_actions = [
        *(RecordPayment, ExtendHold, Cancel, Refund),
        *(shipping.Ship, shipping.CorrectShipment, shipping.UndoShipment, shipping.CorrectAddress),
    ]
    actions = ["export", "export_xlsx"]
    inlines = [PaymentInline]
    list_display = [
        *("render_number", "render_reference", "render_status", "get_buyer_name", "format_item"),
        *("quantity", "format_total", "placed"),
    ]
    list_filter = [StatusFilter, shipping.ShippingFilter, SaleFilter]
    search_fields = ["number"]
    order_id_lookup = "pk__in"
    shows_total = True
    view_on_site = False  # Only the buyer may open the order page.

    placed = make_time_column(Order, "placed_at")
    due = make_time_column(Order, "pay_by")
    paid = make_time_column(Order, "paid_at")
    ended = make_time_column(Order, "ended_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Order]:
        return Order.objects.prefetch_related("sale", "buyer", "shipment")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """Omit the fields that do not apply to the order `obj`."""
        shows_address = obj.sale.requires_delivery and request.user.has_perm("orders.view_delivery")
        is_shown = {
            "variant": obj.variant,
            "format_fee": obj.shipping_fee,
            "render_delivery": shows_address,
            "render_address_changes": shows_address and obj.address_changes.exists(),
            "format_acceptance": find_order_acceptance(obj),
            "format_shipment": hasattr(obj, "shipment"),
        }
        names = [
            *("render_reference", "render_status", "sale", "variant", "get_buyer_name", "quantity"),
            *("format_fee", "format_total", "render_delivery", "render_address_changes", "format_shipment"),
            *("placed", "due", "paid", "ended", "format_acceptance", "units_returned"),
        ]
        return [name for name in names if is_shown.get(name, True)]

    def get_urls(self) -> list[URLPattern]:
        import_view = partial(shipping.handle_shipment_import, self)
        return [
            self.build_route("import-shipments/", "import_shipments", import_view, "orders.ship_order"),
            self.build_route(
                "export/<int:sale_id>/xlsx/", "xlsx", self.export_sale_xlsx, "orders.export_order"
            ),
            *super().get_urls(),
        ]

    @admin.action(description=_("Export as CSV"), permissions=["export"])
    def export(self, request: HttpRequest, queryset: QuerySet[Order]) -> StreamingHttpResponse:
        return build_export_response(request, export_orders(queryset), "orders")

    @admin.action(description=_("Export as xlsx"), permissions=["export"])
    def export_xlsx(
        self, request: HttpRequest, queryset: QuerySet[Order], name: str = "orders"
    ) -> HttpResponseBase:
        try:
            return build_export_response(request, iter([export_orders_as_xlsx(queryset)]), name, "xlsx")
        except ValidationError as error:
            messages.error(request, error.messages[0])
            return redirect("admin:orders_order_changelist")

    def export_sale_xlsx(self, request: HttpRequest, sale_id: int) -> HttpResponseBase:
        sale = get_object_or_404(Sale, pk=sale_id)
        return self.export_xlsx(request, sale.orders.all(), f"orders-{sale.slug}")

    def get_summary_cells(self, row: Order) -> list[object]:
        return [
            self.render_number(row),
            self.render_status(row),
            self.get_buyer_name(row),
            self.format_item(row),
            self.format_total(row),
        ]

    @admin.display(description=_("Reference"))
    def render_reference(self, order: Order) -> str:
        return format_html('<span class="nowrap">{}</span>', order.reference)

    @admin.display(description=_("number"))
    def render_number(self, order: Order) -> str:
        return render_order_number(order.number)

    @admin.display(description=_("sale"))
    def format_item(self, order: Order) -> str:
        return f"{order.sale} ({order.variant})" if order.variant else str(order.sale)

    @admin.display(description=_("status"))
    def render_status(self, order: Order) -> str:
        badge = render_badge(order.status, order.get_status_display())
        if hasattr(order, "shipment"):
            return format_html("{} {}", badge, render_badge("shipped", _("shipped")))
        return badge

    @admin.display(description=_("Delivery"))
    def render_delivery(self, order: Order) -> str:
        details = read_delivery(order)
        return linebreaksbr(format_delivery(details)) if details else str(_("No address."))

    @admin.display(description=_("previous details"))
    def render_address_changes(self, order: Order) -> str:
        changes = (
            (format_timestamp(change.changed_at), change.by or _("buyer"), linebreaksbr(change.previous))
            for change in order.address_changes.all()
        )
        return format_html_join("", "<p><b>{} · {}</b><br>{}</p>", changes)

    @admin.display(description=_("shipped"))
    def format_shipment(self, order: Order) -> str:
        return f"{order.shipment} · {format_timestamp(order.shipment.shipped_at)}"

    @admin.display(description=_("terms accepted at"))
    def format_acceptance(self, order: Order) -> str:
        if not (acceptance := find_order_acceptance(order)):
            return "-"
        url = reverse("terms_version", args=[acceptance.version_id])
        return format_html('<a href="{}">{}</a>', url, format_timestamp(acceptance.accepted_at))

    @admin.display(description=_("shipping fee"))
    def format_fee(self, order: Order) -> str:
        return format_money(order.shipping_fee, order.currency)

    @admin.display(description=_("buyer"))
    def get_buyer_name(self, order: Order) -> str:
        return order.buyer.email or order.buyer.username

    @admin.display(description=_("total"))
    def format_total(self, order: Order) -> str:
        return format_money(order.total, order.currency)
