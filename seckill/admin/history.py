"""The log of staff actions."""

from typing import cast

from django.contrib import admin
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from seckill.admin.columns import make_time_column
from seckill.admin.lists import KeysetPaginatedAdmin, ReadOnlyAdmin


def log_staff_action(request: HttpRequest, subject: str, message: str) -> None:
    """Log an action that has no single target object."""
    LogEntry.objects.create(
        user=cast(User, request.user), action_flag=CHANGE, object_repr=subject[:200], change_message=message
    )


@admin.register(LogEntry)
class HistoryAdmin(ReadOnlyAdmin, KeysetPaginatedAdmin):
    list_display = fields = ("time", "user", "format_subject", "format_message")
    list_display_links = None

    time = make_time_column(LogEntry, "action_time")

    def get_queryset(self, request: HttpRequest) -> QuerySet[LogEntry]:
        return LogEntry.objects.prefetch_related("user", "content_type")

    @admin.display(description=_("subject"))
    def format_subject(self, entry: LogEntry) -> str:
        if entry.is_deletion() or not (url := entry.get_admin_url()):
            return str(entry.object_repr)
        return format_html('<a href="{}">{}</a>', url, entry.object_repr)

    @admin.display(description=_("what and why"))
    def format_message(self, entry: LogEntry) -> str:
        return str(entry.get_change_message() or entry.get_action_flag_display())
