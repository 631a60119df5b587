"""Staff actions on rows. Each checks a permission, requires a reason, and writes a history entry."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar
from uuid import uuid4

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.auth.decorators import permission_required
from django.core.exceptions import BadRequest
from django.db.models import Max, Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from locks.django.manager import shared_manager
from orders.errors import TRANSIENT_ERRORS
from seckill.admin.columns import get_admin_url

MAX_ACTION_ROWS = 500  # Per request.
NOT_APPLICABLE_MESSAGE = _("“%s” does not apply, or has already been done.")
OUTAGE_MESSAGE = _(
    "A server is busy or unavailable, so this may not have been done. It is safe to send the form again."
)

Row = TypeVar("Row", bound=Model)
log = logging.getLogger(__name__)


class StaffAction(forms.Form, Generic[Row]):
    name: ClassVar[str]
    label: ClassVar[Any]
    explanation: ClassVar[Any]
    permission: ClassVar[str]
    allows_bulk: ClassVar[bool] = True

    reason = forms.CharField(label=_("Reason"), max_length=500, help_text=_("Kept with your name."))
    key = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)

    @staticmethod
    def get_row_filter() -> Q:
        return Q()

    def adapt_fields(self, rows: QuerySet[Any]) -> None:
        """Override this if a field depends on the selected `rows`."""

    def apply_to_row(self, row: Row, *, by: str, note: str) -> str:
        """Return the history message, or "" if the action was already applied. May raise ValidationError."""
        raise NotImplementedError


class StaffActionAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Offers each of `staff_actions` as a button on a row's page, and in the list's menu."""

    change_form_template = "admin/seckill/change_form.html"
    staff_actions: Sequence[type[StaffAction[Any]]] = ()
    detail_view_name = "change"  # The redirect target after an action on a single row.

    def get_summary_cells(self, row: Any) -> list[object]:
        """Return the cells that identify `row` on the confirmation page."""
        raise NotImplementedError

    def build_route(self, pattern: str, name: str, view: Callable[..., Any], *permissions: str) -> URLPattern:
        view = self.admin_site.admin_view(permission_required(permissions, raise_exception=True)(view))
        return path(pattern, view, name=f"{self.opts.app_label}_{self.opts.model_name}_{name}")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_route(
                f"{action.name}/", action.name, partial(self.action_view, action=action), action.permission
            )
            for action in self.staff_actions
        ] + super().get_urls()

    def render_page(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        context |= {**self.admin_site.each_context(request), "opts": self.opts}
        return TemplateResponse(request, f"admin/seckill/{template}.html", context)

    def get_permitted_actions(self, request: HttpRequest) -> list[type[StaffAction[Any]]]:
        return [action for action in self.staff_actions if request.user.has_perm(action.permission)]

    def build_action_url(self, name: str, ids: Sequence[int]) -> str:
        return f"{get_admin_url(self.model, name)}?ids={'-'.join(map(str, ids))}"

    def get_buttons(self, request: HttpRequest, row: Model) -> list[tuple[str, str]]:
        """Return the label and URL of each permitted action that applies to `row`."""
        actions = self.get_permitted_actions(request)
        # One query for all actions: each value is None unless `row` matches that action's filter.
        matches = self.model._default_manager.filter(pk=row.pk).aggregate(
            **{action.name: Max("pk", filter=action.get_row_filter()) for action in actions}
        )
        return [
            (action.label, self.build_action_url(action.name, [row.pk]))
            for action in actions
            if matches[action.name]
        ]

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        if row := context["original"]:
            context["buttons"] = self.get_buttons(request, row)
        return super().render_change_form(request, context, *args, **kwargs)

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return {
            action.name: (
                partial(StaffActionAdmin.redirect_to_confirmation, action=action),
                action.name,
                action.label,
            )
            for action in self.get_permitted_actions(request)
            if action.allows_bulk
        } | super().get_actions(request)

    def redirect_to_confirmation(
        self, request: HttpRequest, selection: QuerySet[Any], action: type[StaffAction[Any]]
    ) -> HttpResponse:
        ids = get_selected_ids(request, selection.filter(action.get_row_filter()))
        return redirect(self.add_filters_to_url(request, self.build_action_url(action.name, ids)))

    def action_view(self, request: HttpRequest, action: type[StaffAction[Any]]) -> HttpResponse:
        ids = parse_ids(request)
        if len(ids) > 1 and not action.allows_bulk:
            raise BadRequest(f"The action {action.name!r} takes one id")
        rows = self.get_queryset(request).filter(action.get_row_filter(), pk__in=ids).order_by("-pk")
        form = action(request.POST or None, label_suffix="")
        form.adapt_fields(rows)
        is_applied = form.is_valid() and self.apply_action(request, form, rows.all())
        has_row = len(ids) == 1 and self.model._default_manager.filter(pk=ids[0]).exists()
        target = (self.detail_view_name, ids[0]) if has_row else ("changelist",)
        return_url = self.add_filters_to_url(request, get_admin_url(self.model, *target))
        if is_applied:
            return redirect(return_url)
        if not (summaries := [self.get_summary_cells(row) for row in rows]) and not form.errors:
            messages.warning(request, NOT_APPLICABLE_MESSAGE % action.label)
            return redirect(return_url)
        return self.render_page(
            request, "action", title=action.label, form=form, rows=summaries, return_url=return_url
        )

    def apply_action(self, request: HttpRequest, form: StaffAction[Any], rows: QuerySet[Any]) -> bool:
        results, note = [], form.cleaned_data["reason"]
        try:
            # Serialize submissions with the same `key`, so that a duplicate finds the rows already changed.
            with shared_manager().hold(f"form:{form.cleaned_data['key']}"):
                for row in rows:
                    try:
                        if result := form.apply_to_row(row, by=request.user.get_username(), note=note):
                            self.log_change(
                                request, row, f"{result} {_('Reason')}: {note}" if note else result
                            )
                            results.append(f"{row}: {result}")
                    except forms.ValidationError as error:
                        form.add_error(None, f"{row}: {' '.join(error.messages)}")
        except TRANSIENT_ERRORS as error:
            log.warning("Staff action %r was interrupted: %r", form.name, error)
            form.add_error(None, OUTAGE_MESSAGE)
        if results:
            summary = ngettext("Done for %d row.", "Done for %d rows.", len(results)) % len(results)
            messages.success(request, results[0] if len(results) == 1 else summary)
        elif not form.errors:
            messages.warning(request, NOT_APPLICABLE_MESSAGE % form.label)
        return not form.errors

    def add_filters_to_url(self, request: HttpRequest, url: str) -> str:
        filters = self.get_preserved_filters(request)
        return add_preserved_filters({"opts": self.opts, "preserved_filters": filters}, url)


def get_selected_ids(request: HttpRequest, selection: QuerySet[Any]) -> list[int]:
    """Resolve `selection` now, so that rows that match later are not included without confirmation."""
    ids = list(selection.values_list("pk", flat=True)[: MAX_ACTION_ROWS + 1])
    if len(ids) > MAX_ACTION_ROWS:
        messages.warning(request, _("These are the first %d. Repeat this for the rest.") % MAX_ACTION_ROWS)
    return ids[:MAX_ACTION_ROWS]


def parse_ids(request: HttpRequest) -> list[int]:
    tokens = request.GET.get("ids", "").replace("-", " ").split()
    if len(tokens) > MAX_ACTION_ROWS or not all(token.isdecimal() and len(token) < 19 for token in tokens):
        raise BadRequest(f"ids must be at most {MAX_ACTION_ROWS} integers, separated by hyphens")
    return [int(token) for token in tokens]
