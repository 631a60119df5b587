"""The sale's add and change form. It saves through `inventory.sales`, never the stock row directly."""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db import models
from django.http import HttpRequest
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html_join
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_utc_offset
from inventory.importing.times import parse_time
from inventory.models import MAX_UNITS, Sale
from inventory.money import validate_minimum_price
from inventory.sales import VariantValues, create_sales, edit_sale, validate_edit
from seckill.admin.shop import suggest_time_to_pay, warn_if_unpayable
from seckill.admin.variant_field import VariantsField

HELP_TEXTS = {
    "slug": _("The end of the sale's address: letters, digits and hyphens."),
    "price": _("0 makes the sale free: each order is paid at once."),
    "limit_per_buyer": _("Counted over all variants."),
    "pay_within_seconds": _("How long an unpaid order holds its units. 600 is ten minutes."),
}


def get_possible_offsets(moment: datetime) -> list[str]:
    """Return the UTC offsets that the wall time of `moment` can have: two when the clocks change."""
    zone = timezone.get_default_timezone()
    return list(dict.fromkeys(format_utc_offset(moment.replace(tzinfo=zone, fold=fold)) for fold in (0, 1)))


class LocalTimeInput(forms.DateTimeInput):
    input_type = "datetime-local"
    template_name = "admin/seckill/with_unit.html"

    def __init__(self) -> None:
        super().__init__({"step": 1}, "%Y-%m-%dT%H:%M:%S")

    def get_context(self, *args: Any) -> dict[str, Any]:
        """Use a text input if the value has or needs a UTC offset, which `datetime-local` cannot hold."""
        context = super().get_context(*args) | {"unit": settings.TIME_ZONE}
        if not (value := context["widget"]["value"]):
            return context
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            if len(offsets := get_possible_offsets(moment)) > 1:
                context["unit"] += f" ({' → '.join(offsets)})"
            elif not moment.tzinfo:
                return context
        context["widget"]["type"] = "text"
        context["widget"]["attrs"]["size"] = 28
        return context


class LocalTimeField(forms.DateTimeField):
    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, datetime) and len(get_possible_offsets(timezone.localtime(value))) > 1:
            return timezone.localtime(value).isoformat(" ", "seconds")
        return super().prepare_value(value)

    def to_python(self, value: Any) -> datetime | None:
        return parse_time(value) if value else None  # The same validation and messages as the import.


class SaleForm(forms.ModelForm):  # type: ignore[type-arg]
    units = forms.IntegerField(
        label=_("Units"),
        min_value=0,
        max_value=MAX_UNITS,
        required=False,
        help_text=_("Leave it empty for a sale with variants."),
    )
    variants = VariantsField(
        label=_("Variants"),
        required=False,
        help_text=_(
            "For sizes or colours, one a line: name | units | SKU. The SKU is optional. Columns pasted from "
            "a spreadsheet work too. After the sale opens, only a restock changes the units."
        ),
    )
    reason = forms.CharField(
        label=_("Reason"),
        max_length=500,
        required=False,
        help_text=_("Needed once the sale is published. Kept with your name."),
        widget=forms.TextInput({"class": "vTextField"}),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        suggest_time_to_pay(self)
        if "units" not in (self._meta.fields or ()):
            del self.fields["units"], self.fields["variants"]
        if not self.instance.pk:
            self.initial.setdefault("published", False)
            return
        variants = self.instance.variants.exclude(name="").values_list(*VariantValues._fields)
        self.initial["variants"] = tuple(map(VariantValues._make, variants))
        self.initial["units"] = None if variants else self.instance.stock.units
        # Submit the initial values too, so that a stale form saves only the fields that its user changed.
        for name, field in self.fields.items():
            field.show_hidden_initial = name != "reason"

    def get_changes(self) -> dict[str, Any]:
        ignored = ("reason", "units") if self.cleaned_data.get("variants") else ("reason",)
        return {name: self.cleaned_data[name] for name in self.changed_data if name not in ignored}

    def validate_units(self) -> None:
        units, variants = self.cleaned_data["units"], self.cleaned_data["variants"]
        if units is None and not variants:
            self.add_error("units", _("Give the number of units, or list the variants."))
        total = sum(variant.units for variant in variants)
        if variants and "units" in self.changed_data and units not in (None, total):
            self.add_error("units", _("The variants add up to %d units. Leave this field empty.") % total)

    def clean_price(self) -> Decimal:
        price: Decimal = self.cleaned_data["price"]
        validate_minimum_price(price, self.instance.currency)
        return price

    def clean(self) -> None:
        super().clean()
        if self.cleaned_data.keys() >= {"units", "variants"}:
            self.validate_units()
        if self.errors or not self.instance.pk:
            return
        if self.instance.published and self.get_changes() and not self.cleaned_data["reason"]:
            raise forms.ValidationError({"reason": _("Say why a published sale is changing.")})
        validate_edit(self.instance, self.get_changes())


class SaleFormAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = SaleForm
    autocomplete_fields = ["product"]
    formfield_overrides = {models.DateTimeField: {"form_class": LocalTimeField, "widget": LocalTimeInput}}

    def get_fieldsets(self, request: HttpRequest, obj: Sale | None = None) -> Any:
        is_editable = not obj or self.has_change_permission(request, obj)
        # A form rendered before `opens_at` may submit `units`. Keep the field, to report the error.
        has_fixed_units = obj and not (
            is_editable and (timezone.now() < obj.opens_at or "units" in request.POST)
        )
        units = ["render_variant_units"] if has_fixed_units else ["units", "variants"]
        reason = ["reason"] if obj and is_editable else []
        return [
            (None, {"fields": ["product", "slug", "price", *units, "requires_delivery"]}),
            (_("When"), {"fields": ["opens_at", "closes_at"] if is_editable else ["opens", "closes"]}),
            (_("Rules"), {"fields": ["limit_per_buyer", "pay_within_seconds", "waiting_room", "challenge"]}),
            (_("Audience"), {"fields": ["published", "rehearsal", *reason]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Sale | None = None) -> list[str]:
        return ["product", "render_variant_units"] if obj else []

    @admin.display(description=_("units"))
    def render_variant_units(self, sale: Sale) -> str:
        named, plain = _("%(name)s: %(available)d of %(units)d left"), _("%(available)d of %(units)d left")
        lines = [[(named if each.name else plain) % vars(each)] for each in sale.variant_list]
        return format_html_join("", "<div>{}</div>", lines)

    def get_form(self, *args: Any, **kwargs: Any) -> Any:
        return super().get_form(*args, help_texts=HELP_TEXTS, **kwargs)

    def changeform_view(
        self, request: HttpRequest, object_id: Any = None, form_url: str = "", extra_context: Any = None
    ) -> Any:
        """Skip Django's transaction, because the product lock must enclose the commit."""
        try:
            return self._changeform_view(request, object_id, form_url, extra_context)  # type: ignore[attr-defined]
        except forms.ValidationError as error:  # An order was placed between validation and saving.
            messages.error(request, " ".join(error.messages))
            return redirect(request.get_full_path())

    def render_change_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        warn_if_unpayable(request, kwargs["obj"])
        return super().render_change_form(request, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Sale, form: SaleForm, change: bool) -> None:
        by = request.user.get_username()
        if change:
            edit_sale(obj, form.get_changes(), by=by, note=form.cleaned_data["reason"])
        else:
            create_sales([(obj, form.cleaned_data["variants"] or form.cleaned_data["units"])], by=by)

    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: Any, add: bool = False
    ) -> Any:
        if add:
            return super().construct_change_message(request, form, formsets, add)
        changed = ", ".join(str(form[name].label) for name in form.get_changes()) or "-"
        reason = form.cleaned_data["reason"] or "-"
        return _("Changed: %(fields)s. Reason: %(reason)s") % {"fields": changed, "reason": reason}

    def response_post_save_add(self, request: HttpRequest, obj: Sale) -> Any:
        return redirect("admin:inventory_sale_live", obj.pk)

    response_post_save_change = response_post_save_add
