"""The address form that buyers and staff share."""

from decimal import Decimal
from functools import lru_cache
from typing import Any

from django import forms
from django.forms.utils import flatatt
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_money
from orders.fulfillment.addresses import COUNTRY_CODES, DELIVERY_FIELDS, get_address_format, list_countries
from orders.fulfillment.delivery import Details
from orders.fulfillment.rates import Destinations, read_destinations
from orders.models import Order, OrderStatus

COUNTRY_DEPENDENT_FIELDS = ("city", "region", "postal_code")
REGION_LABELS = {
    "state": _("State or territory"),
    "province": _("Province"),
    "prefecture": _("Prefecture"),
    "county": _("County"),
    "emirate": _("Emirate"),
}
POSTAL_CODE_LABELS = {"zip": _("ZIP code"), "pin": _("PIN code"), "eircode": _("Eircode")}


def build_labels(country: str) -> dict[str, str]:
    """Return the labels of the COUNTRY_DEPENDENT_FIELDS that `country` uses; of all, if it is empty."""
    labels = {"city": _("City"), "region": _("State, province or region"), "postal_code": _("Postcode")}
    if country not in COUNTRY_CODES:
        return {name: str(label) for name, label in labels.items()}
    address_format = get_address_format(country)
    labels["region"] = REGION_LABELS.get(address_format.region_type, _("Region"))
    labels["postal_code"] = POSTAL_CODE_LABELS.get(address_format.postal_code_type, labels["postal_code"])
    return {
        name: str(label) if name in address_format.required_fields else _("%s (optional)") % label
        for name, label in labels.items()
        if name in address_format.used_fields
    }


@lru_cache(maxsize=64)
def render_country_options(
    destinations: Destinations, subtotal: Decimal | None, currency: str, language: str | None
) -> SafeString:
    """Render the options, with the data that delivery.js reads. `subtotal` is None if no fee can be added.

    Cached, by `language` too, because 250 options cost more CPU time than the rest of the order page.
    """
    options = [({"value": ""}, str(_("Choose…")))]
    for code, name in list_countries():
        if (fee := destinations.get_fee(code)) is None:
            continue
        attributes = {"value": code} | {f"data-{field}": text for field, text in build_labels(code).items()}
        if subtotal is not None:
            attributes["data-fee"] = format_money(fee, currency)
            attributes["data-total"] = format_money(subtotal + fee, currency)
            name = f"{name} (+{attributes['data-fee']})" if fee else name
        options.append((attributes, name))
    return format_html_join("", "<option{}>{}</option>", ((flatatt(attrs), name) for attrs, name in options))


class CountrySelect(forms.Widget):
    options_html = ""  # The result of `render_country_options`.

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        selected = format_html(' value="{}"', value or "")
        options = SafeString(self.options_html.replace(selected, f"{selected} selected", 1))
        return format_html(
            '<select name="{}"{}>{}</select>', name, flatatt(self.attrs | (attrs or {})), options
        )


def make_text_field(label: Any, max_length: int, token: str, *, required: bool = False) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": f"shipping {token}"})
    return forms.CharField(label=label, max_length=max_length, required=required, widget=widget)


class DeliveryForm(forms.Form):
    """Call `load_order` before validating or rendering it."""

    version = forms.CharField(required=False, widget=forms.HiddenInput)  # `hash_details` of the stored row.
    country = forms.CharField(
        label=_("Country or region"), widget=CountrySelect({"autocomplete": "shipping country"})
    )
    name = make_text_field(_("Recipient"), 200, "name", required=True)
    address = forms.CharField(
        label=_("Street address"),
        max_length=1000,
        widget=forms.Textarea({"autocomplete": "shipping street-address", "rows": 2}),
    )
    city = make_text_field(_("City"), 100, "address-level2")
    region = make_text_field(_("Region"), 100, "address-level1")
    postal_code = make_text_field(_("Postcode"), 20, "postal-code")
    phone = forms.CharField(
        label=_("Phone (optional)"),
        max_length=40,
        required=False,
        widget=forms.TelInput({"autocomplete": "shipping tel"}),
    )

    def load_order(self, order: Order, stored: Details | None) -> None:
        """Offer the order's destinations, and label the fields for the selected country."""
        destinations = read_destinations(order)
        # The stored country stays available at the order's fee, even if its rate has changed.
        if stored and stored["country"] and destinations.get_fee(stored["country"]) != order.shipping_fee:
            fees = dict(destinations.fees) | {stored["country"]: order.shipping_fee}
            destinations = Destinations(tuple(fees.items()), destinations.other_fee)
        if destinations.other_fee is None and len(destinations.fees) == 1 and not self.initial.get("country"):
            self.initial["country"] = destinations.fees[0][0]
        self.shows_fees = order.status == OrderStatus.PENDING and destinations.has_fees
        subtotal = order.subtotal if self.shows_fees else None
        options_html = render_country_options(destinations, subtotal, order.currency, get_language())
        self.fields["country"].widget.options_html = options_html
        for name, label in build_labels(self["country"].value() or "").items():
            self.fields[name].label = label

    def clean_country(self) -> str:
        if (country := str(self.cleaned_data["country"]).upper()) not in COUNTRY_CODES:
            raise forms.ValidationError(_("Choose a country from the list."))
        return country

    def clean(self) -> None:
        if country := self.cleaned_data.get("country"):
            for name in get_address_format(country).required_fields.intersection(COUNTRY_DEPENDENT_FIELDS):
                if self.cleaned_data.get(name) == "":
                    self.add_error(name, self.fields[name].error_messages["required"])

    def get_details(self) -> dict[str, str]:
        return {name: self.cleaned_data[name] for name in DELIVERY_FIELDS}
