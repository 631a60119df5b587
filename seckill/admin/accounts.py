"""Admin pages for users and e-mail addresses, and the admin's sign-in form."""

from typing import Any

from allauth.account.adapter import get_adapter
from allauth.account.admin import EmailAddressAdmin
from allauth.account.models import EmailAddress
from django.contrib import admin
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.forms import UserChangeForm
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from orders.nonces import revoke_passes
from orders.support.buyers import find_address_owners
from orders.support.erasure import erase_buyer
from orders.support.models import Erasure
from seckill.accounts.views import build_download_response
from seckill.admin.actions import StaffAction, StaffActionAdmin
from seckill.admin.columns import format_timestamp, get_admin_url, make_time_column
from seckill.admin.lists import KeysetPaginatedAdmin

admin.site.unregister([User, EmailAddress])


def find_users(name: str) -> QuerySet[User]:
    """Match the user name or e-mail address exactly, so that the query uses an index."""
    return User.objects.filter(Q(username=name) | Q(email__in=[name, name.lower()]))


def replace_primary_address(user: User, old_email: str) -> None:
    """Update allauth's rows after `user.email` changed, so that `old_email` no longer signs in."""
    addresses = EmailAddress.objects.filter(user=user)
    addresses.filter(email=old_email.lower()).delete()
    addresses.update(primary=False)
    if user.email:
        addresses.update_or_create(user=user, email=user.email, defaults={"primary": True})


class SignInForm(AdminAuthenticationForm):
    """Authenticates through the account adapter, because Django's form has no rate limit."""

    def clean(self) -> dict[str, Any]:
        if not self.errors:
            self.user_cache = get_adapter(self.request).authenticate(self.request, **self.cleaned_data)
            if not self.user_cache:
                raise self.get_invalid_login_error()
            self.confirm_login_allowed(self.user_cache)
        return self.cleaned_data


class AccountForm(UserChangeForm):  # type: ignore[type-arg]
    def clean_email(self) -> str:
        email: str = self.cleaned_data["email"].lower()  # allauth looks up addresses in lower case.
        if email and "email" in self.changed_data and set(find_address_owners(email)) - {self.instance}:
            raise ValidationError(_("Another account has this address."))
        return email


class EraseBuyer(StaffAction[User]):
    name, permission, allows_bulk = "erase", "orders.erase_buyer", False
    label = _("Erase personal data")
    explanation = _(
        "This cannot be undone. Names, addresses, phone numbers, tracking numbers and notes about this "
        "buyer are erased. Orders and payments remain, under an anonymous account."
    )

    @staticmethod
    def get_row_filter() -> Q:
        return Q(is_staff=False, is_superuser=False, erasure=None)

    def apply_to_row(self, row: User, *, by: str, note: str) -> str:
        return str(_("Erased personal data.")) if erase_buyer(row, by=by, reason=note) else ""


@admin.register(User)
class AccountAdmin(KeysetPaginatedAdmin, StaffActionAdmin, UserAdmin):  # type: ignore[type-arg]
    staff_actions = [EraseBuyer]
    form = AccountForm
    fieldsets = [*(UserAdmin.fieldsets or ())[:-1], (None, {"fields": ["signed_in", "joined"]})]
    readonly_fields = ["signed_in", "joined", "format_erasure"]
    list_display = ["username", "email", "is_active", "is_staff", "joined"]
    list_filter = ["is_staff", "is_active", "groups"]
    search_help_text = _("A whole email address or user name.")

    signed_in = make_time_column(User, "last_login")
    joined = make_time_column(User, "date_joined")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        return (queryset & find_users(search_term.strip()) if search_term else queryset), False

    def get_urls(self) -> list[URLPattern]:
        export_route = self.build_route("<int:pk>/export/", "export", self.export_view, "orders.export_buyer")
        return [export_route, *super().get_urls()]

    def export_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        buyer = get_object_or_404(User, pk=pk)
        self.log_change(request, buyer, str(_("Exported personal data.")))
        return build_download_response(buyer)

    def get_buttons(self, request: HttpRequest, row: Model) -> list[tuple[str, str]]:
        buttons = super().get_buttons(request, row)
        if request.user.has_perm("orders.export_buyer") and not hasattr(row, "erasure"):
            buttons.insert(0, (str(_("Export personal data")), get_admin_url(User, "export", row.pk)))
        return buttons

    def get_summary_cells(self, row: User) -> list[object]:
        return [row.username, row.email]

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if erasure := Erasure.objects.filter(buyer=obj).first():  # The reason as typed can name the buyer.
            message = f"{_('Erased personal data.')} {_('Reason')}: {erasure.reason}"
        return super().log_change(request, obj, message)

    def has_change_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        return not hasattr(obj, "erasure") and super().has_change_permission(request, obj)

    def get_fieldsets(self, request: HttpRequest, obj: User | None = None) -> Any:
        if hasattr(obj, "erasure"):
            return [(None, {"fields": ["joined", "format_erasure"]})]
        return super().get_fieldsets(request, obj)

    @admin.display(description=_("erasure"))
    def format_erasure(self, user: User) -> str:
        erasure = user.erasure
        parts = format_timestamp(erasure.erased_at), erasure.by or str(_("the buyer")), erasure.reason
        return " · ".join(filter(None, parts))

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if {"is_active", "email"}.intersection(form.changed_data):
            revoke_passes([obj.pk])  # Otherwise reverting the change would make the old passes valid again.
        old_email = form.initial.get("email", "")
        if old_email.lower() != obj.email:
            replace_primary_address(obj, old_email)
            # The placeholders keep the staff member's IP address and browser out of the mail.
            values = {"from_email": old_email, "to_email": obj.email or "-", "ip": "-", "user_agent": "-"}
            if old_email:
                # After the commit, so that a slow mail server does not hold SQLite's write lock.
                transaction.on_commit(
                    lambda: get_adapter().send_notification_mail(
                        "account/email/email_changed", obj, values, old_email
                    )
                )


@admin.register(EmailAddress)
class AddressAdmin(KeysetPaginatedAdmin, EmailAddressAdmin):  # type: ignore[misc]
    """Staff can verify or delete an address. They change one on the user's page, which updates both rows."""

    readonly_fields = ["user", "email", "primary"]
    search_help_text = _("A whole email address.")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> Any:
        return EmailAddress.objects.prefetch_related("user")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        return (queryset.filter(email=search_term.strip().lower()) if search_term else queryset), False
