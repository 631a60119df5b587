"""The shop settings: one form, without a list."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from inventory.models import Sale
from orders.shop.cache import get_settings_cache, get_shop_settings
from orders.shop.models import SETTINGS_ID, ShopSettings, load_shop_settings, update_shop_settings
from orders.shop.transfers import SUGGESTED_PAY_WITHIN_SECONDS, has_online_provider
from seckill.admin.products import convert_upload

MAX_LOGO_SIDE_PIXELS = 480


def get_admin_title() -> str:
    return _("%(name)s admin") % {"name": get_shop_settings().name}


def warn_if_unpayable(request: HttpRequest, sale: Sale | None) -> None:
    """Add a warning to the form of `sale`, which is None for a new sale."""
    takes_money = not sale or (sale.price and not sale.rehearsal)
    if takes_money and not has_online_provider() and not get_shop_settings().payment_instructions:
        warning = _("Buyers cannot pay: the shop has no payment provider and no payment instructions.")
        url, label = reverse("admin:shop_shopsettings_changelist"), _("Write payment instructions")
        messages.warning(request, format_html('{} <a href="{}">{}</a>', warning, url, label))


def suggest_time_to_pay(form: "forms.ModelForm[Sale]") -> None:
    """If buyers may pay by transfer, say how long that takes. If they must, also preset it for a new sale."""
    field, is_online = form.fields.get("pay_within_seconds"), has_online_provider()
    if not field or (is_online and not get_shop_settings().payment_instructions):
        return
    field.help_text = _(
        "How long an unpaid order holds its units. A bank transfer needs about three days, which is"
        " %(seconds)d."
    ) % {"seconds": SUGGESTED_PAY_WITHIN_SECONDS}
    if not is_online and not form.instance.pk:
        form.initial["pay_within_seconds"] = SUGGESTED_PAY_WITHIN_SECONDS


class ShopSettingsForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        widgets = {"accent_color": forms.ColorInput, "contact_details": forms.Textarea({"rows": 4})}
        help_texts = {
            "name": _("Shown on every page and in every mail."),
            "logo": _("Shown beside the name, and as the icon in the browser. A square picture is best."),
            "accent_color": _("For buttons and links. Links get a darker or lighter shade if they need it."),
            "contact_email": _("Replies to the shop's mail go here too."),
            "payment_instructions": _(
                "How to pay by transfer, such as your bank details. Buyers see it on an unpaid order and in"
                " its mail, with the amount and the order's reference. You record each payment under Orders."
            ),
            "terms": _(
                "Buyers accept these before they can order, and again after you change the wording."
                " Avoid a change during a sale."
            ),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Submit the initial values too, so that a stale form saves only the fields that its user changed.
        for name, field in self.fields.items():
            field.show_hidden_initial = name != "logo"

    def clean_name(self) -> str:
        return " ".join(self.cleaned_data["name"].split())  # A line break is invalid in a mail header.

    def clean_logo(self) -> Any:
        return convert_upload(self.cleaned_data["logo"], MAX_LOGO_SIDE_PIXELS)


@admin.register(ShopSettings)
class ShopSettingsAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = ShopSettingsForm
    readonly_fields = ["render_thumbnail"]
    fieldsets = [
        (None, {"fields": ["name", "logo", "render_thumbnail", "accent_color"]}),
        (_("Contact"), {"fields": ["contact_email", "contact_phone", "contact_details"]}),
        (_("Payment by transfer"), {"fields": ["payment_instructions"]}),
        (
            _("Terms and privacy"),
            {
                "fields": ["terms", "privacy_policy"],
                "description": _("Plain text. An empty line starts a new paragraph. Without text, no page."),
            },
        ),
    ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: ShopSettings | None = None) -> bool:
        return False

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        return load_shop_settings() if object_id == str(SETTINGS_ID) else None

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:shop_shopsettings_change", SETTINGS_ID)

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        context |= {"title": _("Shop settings"), "subtitle": None, "show_save_and_continue": False}
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: ShopSettings, form: Any, change: bool) -> None:
        update_shop_settings(**{name: getattr(obj, name) for name in form.changed_data})

    def response_change(self, request: HttpRequest, obj: ShopSettings) -> HttpResponse:
        get_settings_cache().invalidate()
        self.message_user(request, _("Saved. Buyers see the changes within a few seconds."), "success")
        return self.changelist_view(request)

    @admin.display(description=_("preview"))
    def render_thumbnail(self, shop: ShopSettings) -> str:
        return format_html('<img class="thumbnail" src="{}" alt="">', shop.logo.url) if shop.logo else "-"
