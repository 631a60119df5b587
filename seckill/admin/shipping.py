"""Shipping in the admin: the rates, and the order admin's actions, filter and import page."""

from typing import Any

from babel.numbers import is_currency
from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_money
from inventory.money import validate_amount
from orders.fulfillment.addresses import get_country_name, list_countries
from orders.fulfillment.delivery import StaleDeliveryError, hash_details, read_delivery, save_delivery
from orders.fulfillment.forms import DeliveryForm
from orders.fulfillment.importing import import_shipments
from orders.fulfillment.shipments import Parcel, delete_shipment, save_shipments
from orders.models import ACTIVE_STATUSES, Order, OrderStatus, Shipment, ShippingRate
from seckill.admin.actions import StaffAction, StaffActionAdmin
from seckill.admin.sheets import ImportForm

OTHER_COUNTRIES_LABEL = _("All other countries")
MAX_LISTED_MESSAGES = 100

SHIPPED = Q(shipment__isnull=False)
# Excluding `pending` repeats the condition of the index `orders_by_status`, which SQLite needs to use it.
UNSHIPPED = Q(
    ~Q(status=OrderStatus.PENDING), status=OrderStatus.PAID, sale__requires_delivery=True, shipment=None
)
READY_TO_SHIP = UNSHIPPED & Q(delivery__isnull=False)


class ShippingRateForm(forms.ModelForm):  # type: ignore[type-arg]
    country = forms.ChoiceField(
        label=_("Country or region"),
        choices=lambda: [
            ("", "---------"),
            (ShippingRate.OTHER_COUNTRIES, OTHER_COUNTRIES_LABEL),
            *list_countries(),
        ],
    )

    class Meta:
        help_texts = {
            "fee": _("For each order, whatever its quantity. 0 is allowed. A free order pays no fee."),
            "currency": _("The fee applies to sales in this currency."),
        }

    def clean_currency(self) -> str:
        if not is_currency(currency := str(self.cleaned_data["currency"]).upper()):
            raise forms.ValidationError(_("Give a currency code, such as USD."))
        if (fee := self.cleaned_data.get("fee")) and fee > 0:
            try:
                validate_amount(fee, currency)
            except forms.ValidationError as error:
                self.add_error("fee", error)
        return currency


@admin.register(ShippingRate)
class ShippingRateAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = ShippingRateForm
    fields = ["country", "fee", "currency"]
    list_display = ["get_destination", "format_fee"]
    ordering = ["country", "currency"]
    change_list_template = "admin/seckill/shipping_rates.html"

    @admin.display(description=_("Country or region"), ordering="country")
    def get_destination(self, rate: ShippingRate) -> str:
        is_other = rate.country == ShippingRate.OTHER_COUNTRIES
        return str(OTHER_COUNTRIES_LABEL) if is_other else get_country_name(rate.country)

    @admin.display(description=_("fee"), ordering="fee")
    def format_fee(self, rate: ShippingRate) -> str:
        return format_money(rate.fee, rate.currency)


class ShippingFilter(admin.SimpleListFilter):
    title = _("shipping")
    parameter_name = "shipping"
    options = {
        "no_address": (_("Paid, with no address"), UNSHIPPED & Q(delivery=None)),
        "ready": (_("Ready to ship"), READY_TO_SHIP),
        "shipped": (_("Shipped"), SHIPPED),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [(value, label) for value, (label, _condition) in self.options.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Order]) -> QuerySet[Order]:
        if not (value := self.value()):
            return queryset
        return queryset.filter(self.options[value][1]) if value in self.options else queryset.none()


class Ship(StaffAction[Order]):
    name, permission, allows_bulk = "ship", "orders.ship_order", False
    label = _("Mark as shipped")
    explanation = _("The buyer gets one mail with these details. The address can then no longer be changed.")

    carrier = forms.CharField(label=_("Carrier"), max_length=100)
    tracking = forms.CharField(
        label=_("Tracking number"),
        max_length=100,
        required=False,
        help_text=_("Leave it empty if there is none."),
    )
    reason = forms.CharField(
        label=_("Note"), max_length=500, required=False, help_text=_("Kept with your name.")
    )
    field_order = ["carrier", "tracking"]

    @staticmethod
    def get_row_filter() -> Q:
        return READY_TO_SHIP

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        parcel = Parcel(*(" ".join(self.cleaned_data[name].split()) for name in Parcel._fields))
        result = save_shipments({row.pk: parcel}, allow_untracked=True)
        if result.errors:
            raise forms.ValidationError(result.errors[row.pk])
        return (result.created | result.corrected).get(row.pk, "")


class CorrectShipment(Ship):
    name = "correct_shipment"
    label = _("Correct the tracking number")
    explanation = _("The buyer's order page shows the new details. No second mail is sent.")

    @staticmethod
    def get_row_filter() -> Q:
        return SHIPPED & Q(delivery__isnull=False)

    def adapt_fields(self, rows: QuerySet[Any]) -> None:
        self.initial = Shipment.objects.filter(order__in=rows).values(*Parcel._fields).first() or {}


class UndoShipment(StaffAction[Order]):
    name, permission, allows_bulk = "unship", "orders.ship_order", False
    label = _("Mark as not shipped")
    explanation = _(
        "For an order that was marked by mistake. Its address can be changed again. No mail is sent."
    )

    @staticmethod
    def get_row_filter() -> Q:
        return SHIPPED

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        return str(_("Marked as not shipped.")) if delete_shipment(row) else ""


class CorrectAddress(StaffAction[Order], DeliveryForm):
    name = "address"  # type: ignore[assignment, misc]  # The form field `name` stays in `base_fields`.
    permission, allows_bulk = "orders.change_delivery", False
    label = _("Correct the address")
    explanation = _(
        "The buyer sees the change on the order page. Another country changes the fee of an unpaid order. "
        "The total of a paid order stays as it is."
    )
    field_order = list(DeliveryForm.base_fields)

    @staticmethod
    def get_row_filter() -> Q:
        return Q(status__in=ACTIVE_STATUSES, sale__requires_delivery=True, shipment=None)

    def adapt_fields(self, rows: QuerySet[Any]) -> None:
        if order := rows.first():
            stored = read_delivery(order)
            self.initial = {**(stored or {}), "version": hash_details(stored)}
            self.load_order(order, stored)
        for field in self.fields.values():  # Otherwise the browser offers the staff user's own address.
            field.widget.attrs["autocomplete"] = "off"

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        try:
            is_changed = save_delivery(row, self.get_details(), self.cleaned_data["version"], by=by)
        except StaleDeliveryError:
            message = _("The address was changed after you opened this form. Go back and check it.")
            raise forms.ValidationError(message) from None
        # The message omits the address: the staff log is visible without the permission to view addresses.
        return _("Address saved. Total: %s.") % format_money(row.total, row.currency) if is_changed else ""


def handle_shipment_import(order_admin: StaffActionAdmin, request: HttpRequest) -> HttpResponse:
    form, errors = ImportForm(request.POST or None, request.FILES or None, label_suffix=""), []
    if form.is_valid():
        file = form.cleaned_data["file"]
        note = f"{_('Import of %s') % file.name}. {form.cleaned_data['reason']}".strip()
        report = import_shipments(file, by=request.user.get_username(), note=note)
        if not (errors := report.errors):
            messages.success(request, report.format_counts())
            for warning in report.warnings[:MAX_LISTED_MESSAGES]:
                messages.warning(request, warning)
            return redirect("admin:orders_order_changelist")
    context = {"form": form, "errors": errors[:MAX_LISTED_MESSAGES], "error_count": len(errors)}
    return order_admin.render_page(request, "import_shipments", title=_("Import shipments"), **context)
