"""The admin's import of sales (upload, preview, confirm) and its export of orders."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from uuid import uuid4

from django import forms
from django.contrib import messages
from django.core.cache import cache
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _

from inventory.importing.columns import build_template_sheet
from inventory.importing.report import Report
from inventory.importing.run import StalePreviewError, import_sales
from seckill.admin.actions import StaffActionAdmin
from seckill.admin.history import log_staff_action

IMPORT_PERMISSIONS = [
    f"inventory.{verb}_{noun}" for verb in ("add", "change") for noun in ("sale", "product")
]
CSV_CONTENT_TYPE = "text/csv; charset=utf-8"
XLSX_CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PREVIEW_TIMEOUT_SECONDS = 3600
PREVIEW_PAGE_SIZE = 100


class ImportForm(forms.Form):
    file = forms.FileField(
        label=_("CSV or xlsx file"), widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx"})
    )
    reason = forms.CharField(
        label=_("Reason"), max_length=500, required=False, help_text=_("Kept with your name and the file's.")
    )


@dataclass
class Preview:
    """An uploaded file and its dry run. It is cached, so that any web process can confirm it."""

    file_name: str
    content: bytes
    reason: str
    report: Report
    replaces_stale: bool = False


def handle_import(admin: StaffActionAdmin, request: HttpRequest) -> HttpResponse:
    """Show the upload form, or the preview that `?preview=` identifies. Only a preview can be imported."""
    if "preview" in request.GET:
        return handle_preview(admin, request)
    form = ImportForm(request.POST or None, request.FILES or None, label_suffix="")
    if not form.is_valid():
        return admin.render_page(request, "import", title=_("Import sales"), form=form)
    file = form.cleaned_data["file"]
    content = file.read()
    report = import_sales(BytesIO(content), dry_run=True)
    return save_preview(request, Preview(file.name, content, form.cleaned_data["reason"], report))


def save_preview(request: HttpRequest, preview: Preview) -> HttpResponse:
    """Cache `preview` under a new token and redirect to it, so that a URL always shows the same preview."""
    token = uuid4().hex
    cache.set(f"import:{request.user.pk}:{token}", preview, PREVIEW_TIMEOUT_SECONDS)
    return redirect(f"{request.path}?preview={token}")


def handle_preview(admin: StaffActionAdmin, request: HttpRequest) -> HttpResponse:
    cache_key = f"import:{request.user.pk}:{request.GET['preview'][:32]}"
    if not (preview := cache.get(cache_key)):
        messages.warning(request, _("This preview was already imported, or has expired. Choose a file."))
        return redirect(request.path)
    report = preview.report
    if request.method == "POST" and not report.errors:
        note = f"{_('Import of %s') % preview.file_name}. {preview.reason}".strip()
        try:
            report = import_sales(
                BytesIO(preview.content), preview=report, by=request.user.get_username(), note=note
            )
        except StalePreviewError as error:
            return save_preview(request, replace(preview, report=error.args[0], replaces_stale=True))
        if report.errors:
            return save_preview(request, replace(preview, report=report))
        cache.delete(cache_key)
        messages.success(request, report.format_counts())
        return redirect("admin:inventory_sale_changelist")
    changes = sorted(report.updated + report.created + report.unchanged, key=lambda item: not item.warnings)
    paginator = Paginator(report.errors or changes, PREVIEW_PAGE_SIZE)
    page = paginator.get_page(request.GET.get("page"))
    return admin.render_page(
        request,
        "import_preview",
        title=_("Import of %s") % preview.file_name,
        preview=preview,
        report=report,
        warning_count=sum(bool(change.warnings) for change in changes),
        page=page,
        page_numbers=list(paginator.get_elided_page_range(page.number)),
    )


def download_template(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="sales.csv"'}
    return HttpResponse(build_template_sheet(), CSV_CONTENT_TYPE, headers=headers)


def build_export_response(
    request: HttpRequest, chunks: Iterator[bytes], name: str, extension: str = "csv"
) -> StreamingHttpResponse:
    name = f"{name}-{timezone.localtime():%Y%m%d-%H%M%S}.{extension}"
    log_staff_action(request, name, _("Exported from %s") % request.get_full_path())
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return StreamingHttpResponse(
        chunks, XLSX_CONTENT_TYPE if extension == "xlsx" else CSV_CONTENT_TYPE, headers=headers
    )
