"""The admin pages that list held locks and removed locks."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from locks.django.labels import describe_locks
from locks.django.manager import shared_manager
from locks.django.models import Cause, HeldLock, Removal
from locks.django.removals import force_release
from locks.errors import LockUnavailable


class HolderForm(forms.Form):
    name = forms.CharField(strip=False, widget=forms.HiddenInput)
    token = forms.CharField(strip=False, widget=forms.HiddenInput)


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def has_add_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


@admin.register(Removal)
class RemovalAdmin(ReadOnlyAdmin):
    list_display = ["at", "describe_lock", "holder", "cause", "by"]
    list_display_links = None
    list_filter = ["cause"]

    @admin.display(description=gettext_lazy("lock"), ordering="name")
    def describe_lock(self, removal: Removal) -> str:
        return describe_locks([removal.name])[removal.name]


@admin.register(HeldLock)
class HeldLockAdmin(ReadOnlyAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            path("", self.admin_site.admin_view(self.list_holders), name="locks_heldlock_changelist"),
            path("release/", self.admin_site.admin_view(self.release_lock), name="locks_heldlock_release"),
        ]

    def list_holders(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            holders = shared_manager().holders()
        except LockUnavailable as error:
            return self.render_page(request, "held", _("Held locks"), status=503, error=error)
        page = Paginator(holders, self.list_per_page).get_page(request.GET.get("page"))
        descriptions = describe_locks(holder.name for holder in page)
        rows = [(each, descriptions[each.name], each.stale and Cause(each.stale).label) for each in page]
        return self.render_page(request, "held", _("Held locks"), page=page, rows=rows)

    def release_lock(self, request: HttpRequest) -> HttpResponse:
        if not request.user.has_perm("locks.force_release"):
            raise PermissionDenied
        form = HolderForm(request.POST if request.method == "POST" else request.GET)
        if not form.is_valid():
            raise BadRequest("The name and token parameters are required")
        if request.method != "POST":
            [description] = describe_locks([form.cleaned_data["name"]]).values()
            title = _("Release this lock by force?")
            return self.render_page(request, "release", title, form=form, description=description)
        try:
            if force_release(**form.cleaned_data, by=request.user.get_username()):
                messages.success(request, _("Released %(name)s.") % form.cleaned_data)
            else:
                messages.warning(request, _("That holder had already left. Nothing was released."))
        except LockUnavailable:
            messages.error(request, _("The lock server did not answer. The lock may still be held."))
        return redirect("admin:locks_heldlock_changelist")

    def render_page(
        self, request: HttpRequest, name: str, title: str, status: int = 200, **context: Any
    ) -> HttpResponse:
        context |= {**self.admin_site.each_context(request), "opts": self.opts, "title": title}
        return render(request, f"admin/locks/{name}.html", context, status=status)
