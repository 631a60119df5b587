"""The import that the command and the admin share. It writes the whole file or nothing."""

from typing import IO

from django.contrib.admin.models import ADDITION, CHANGE, LogEntry
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.bulk import Row, insert_rows, update_rows
from inventory.importing.columns import PRODUCT_FIELDS, REQUIRED_COLUMNS, normalize_heading
from inventory.importing.plan import Plan, build_plan
from inventory.importing.report import Report, RowError, UnreadableFileError
from inventory.importing.rows import parse_rows
from inventory.importing.sheets import HeaderRule, read_sheet
from inventory.models import LedgerEntry, LedgerReason, Product, Sale, Stock
from inventory.sales import format_edit_note, insert_sales, save_edits

HEADER_RULE = HeaderRule(REQUIRED_COLUMNS, normalize_heading, min_matches=3)
COMMAND_LINE_USERNAME = "command line"  # No form accepts a user name that contains a space.


class StalePreviewError(Exception):
    """The import would differ from the preview that was confirmed. `args[0]` is the current report."""


def import_sales(
    file: IO[bytes],
    *,
    dry_run: bool = False,
    preview: Report | None = None,
    by: str = COMMAND_LINE_USERNAME,
    note: str = "",
) -> Report:
    """Create and update the sales in a CSV or xlsx file. Call it outside any transaction.

    `preview` is the report of an earlier dry run. If the result would differ from it, nothing is written
    and StalePreviewError is raised. `by` is the user name for the ledger and the admin's history.
    """
    report = Report()
    try:
        plan = build_plan(parse_rows(read_sheet(file, HEADER_RULE), report), report)
    except UnreadableFileError as error:
        report.errors.append(RowError(*error.args))
    if report.errors:
        report = Report(sorted(report.errors, key=lambda error: error.row or 0))
    if preview and preview != report:
        raise StalePreviewError(report)
    if not (dry_run or report.errors):
        try:
            apply_plan(plan, report, by=by, note=note)
        except (IntegrityError, ValidationError):
            return Report(
                [RowError(_("A sale or product changed during the import. Import the file again."))]
            )
    return report


@transaction.atomic(durable=True)
def apply_plan(plan: Plan, report: Report, *, by: str, note: str) -> None:
    """Write `plan` without product locks.

    Thousands of leases could not be renewed in time, and would outlive a killed import. Row locks end
    with the transaction, and the incremented stock versions make concurrent purchases retry.
    """
    product_ids = {sku: product["id"] for sku, product in plan.stored_products.items()}
    for name in PRODUCT_FIELDS:
        rows = [{"id": product_ids[sku], **edit} for sku, edit in plan.product_edits.items() if name in edit]
        if rows:
            update_rows(Product, rows, [name])
    new_skus = [product["sku"] for product in plan.new_products]
    product_ids |= zip(new_skus, insert_rows(Product, plan.new_products), strict=True)
    new_sales = [{**sale, "product_id": product_ids[sale["sku"]]} for sale in plan.new_sales]
    record_history(plan, report, insert_sales(new_sales, by=by), by=by, note=note)

    # A sale's purchases block from its update until the commit, so update the sales with orders last.
    active = Stock.objects.filter(sale__closes_at__gt=timezone.now(), available__lt=F("units"))
    active_ids = set(active.values_list("sale", flat=True))
    for sale_ids in plan.sale_edits.keys() - active_ids, plan.sale_edits.keys() & active_ids:
        if sale_ids:
            save_edits({sale_id: plan.sale_edits[sale_id] for sale_id in sale_ids}, by=by, note=note)


def record_history(plan: Plan, report: Report, new_sale_ids: list[int], *, by: str, note: str) -> None:
    """Write the admin's history for each affected sale and product, and product edits to the ledger."""
    sale_type, product_type = (ContentType.objects.get_for_model(model).pk for model in (Sale, Product))

    def build_entry(type_id: int, object_id: int, name: str, message: str, flag: int = CHANGE) -> Row:
        target = {"content_type_id": type_id, "object_id": str(object_id), "object_repr": name}
        return target | {"change_message": message, "action_flag": flag}

    entries = [
        build_entry(sale_type, sale_id, sale["slug"], note, ADDITION)
        for sale_id, sale in zip(new_sale_ids, plan.new_sales, strict=True)
    ]
    product_notes, ledger_entries = {}, []
    for sku, edit in plan.product_edits.items():
        product = plan.stored_products[sku]
        product_notes[sku] = format_edit_note(note, product, edit)
        entries.append(build_entry(product_type, product["id"], product["name"], product_notes[sku]))
    for change in report.updated:
        stored = change.stored or {}
        message = format_edit_note(note, stored, change.values)
        entries.append(build_entry(sale_type, stored["id"], change.slug, message))
        if stored["sku"] in product_notes:
            ledger_entries.append({"sale_id": stored["id"], "note": product_notes[stored["sku"]]})
    insert_rows(LedgerEntry, ledger_entries, reason=LedgerReason.EDITED.value, change=0, by=by)

    summary = {"object_repr": note[:200], "change_message": report.format_counts(), "action_flag": CHANGE}
    insert_rows(LogEntry, [*entries, summary], user_id=get_history_user(by).pk)


def get_history_user(username: str) -> User:
    """A history entry requires a user, so a command is recorded under an account that cannot sign in."""
    defaults = {"is_active": False, "password": make_password(None)}
    return User.objects.get_or_create(username=username, defaults=defaults)[0]
