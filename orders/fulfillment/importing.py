"""The import of shipments that the command and the admin share. It writes the whole file or nothing."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import IO

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext as _

from inventory.bulk import insert_rows
from inventory.importing.cells import MERGED_CELL, Cells, InvalidCell, is_empty
from inventory.importing.report import RowError, UnreadableFileError
from inventory.importing.rows import parse_text, quote_cell
from inventory.importing.run import COMMAND_LINE_USERNAME, get_history_user
from inventory.importing.sheets import HeaderRule, Sheet, read_sheet
from orders.fulfillment.shipments import Parcel, save_shipments
from orders.models import Order

COLUMNS = ("number", "carrier", "tracking")
# Keyed by the result of `normalize_heading`.
HEADING_ALIASES = {"ordernumber": "number", "order": "number", "trackingnumber": "tracking"}
MAX_CELL_LENGTH = 100
NUMBER_OR_REFERENCE = re.compile(r"[0-9a-f]{32}|[0-9a-f]{12}")


@dataclass
class ShipmentReport:
    """If `errors` is not empty, nothing was written."""

    errors: list[RowError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    shipped_count: int = 0
    corrected_count: int = 0
    unchanged_count: int = 0
    skipped_count: int = 0

    def format_counts(self) -> str:
        return _(
            "Orders: %(shipped_count)d shipped, %(corrected_count)d corrected, "
            "%(unchanged_count)d unchanged. Rows with no carrier and no tracking number: %(skipped_count)d."
        ) % vars(self)


def import_shipments(
    file: IO[bytes], *, dry_run: bool = False, by: str = COMMAND_LINE_USERNAME, note: str = ""
) -> ShipmentReport:
    """Ship the orders in a CSV or xlsx file. `by` and `note` are for each order's history."""
    report = ShipmentReport()
    try:
        rows = parse_rows(read_sheet(file, HeaderRule(COLUMNS, normalize_heading, min_matches=2)), report)
    except UnreadableFileError as error:
        return ShipmentReport([RowError(*error.args)])
    with transaction.atomic(durable=True):
        result = save_shipments(
            {order_id: row.parcel for order_id, row in rows.items()}, allow_untracked=False
        )
        report.errors += [RowError(message, rows[pk].row_number) for pk, message in result.errors.items()]
        if report.errors or dry_run:
            transaction.set_rollback(True)
        elif messages := result.created | result.corrected:
            entries = [
                {"object_id": str(pk), "object_repr": rows[pk].number, "change_message": f"{message} {note}"}
                for pk, message in messages.items()
            ]
            type_id, user_id = ContentType.objects.get_for_model(Order).pk, get_history_user(by).pk
            insert_rows(LogEntry, entries, user_id=user_id, content_type_id=type_id, action_flag=CHANGE)
    if report.errors:
        return ShipmentReport(sorted(report.errors, key=lambda error: error.row or 0))
    report.warnings += [
        str(RowError(message, rows[pk].row_number)) for pk, message in result.corrected.items()
    ]
    report.shipped_count, report.corrected_count = len(result.created), len(result.corrected)
    report.unchanged_count = len(rows) - report.shipped_count - report.corrected_count
    return report


@dataclass(frozen=True)
class ShipmentRow:
    row_number: int
    number: str
    parcel: Parcel


def normalize_heading(heading: object) -> str:
    key = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(heading))).casefold()
    return HEADING_ALIASES.get(key, key)


def parse_rows(sheet: Sheet, report: ShipmentReport) -> dict[int, ShipmentRow]:
    """Return the valid rows by order id. Errors go to `report`."""
    report.warnings += [_("The worksheet %r is not read.") % title for title in sheet.ignored_worksheets]
    columns = ["" if is_empty(heading) else normalize_heading(heading) for heading in sheet.header]
    if "number" not in columns:  # The order export has both columns.
        columns = ["number" if name == "reference" else name for name in columns]
    for name in COLUMNS:
        if name not in columns:
            raise UnreadableFileError(_("The header lacks these columns: %s.") % name, sheet.header_row)
        if columns.count(name) > 1:
            raise UnreadableFileError(_("The header has this column twice."), sheet.header_row, name)
    rows: dict[int, ShipmentRow] = {}
    for row_number, cells in sheet.rows.items():
        try:
            values = parse_cells(columns, cells)
            parcel = Parcel(values["carrier"], values["tracking"])
            if not any(parcel):  # A row of the order export that is not shipped yet.
                report.skipped_count += 1
                continue
            if empty_column := next((name for name in ("number", "carrier") if not values[name]), None):
                raise ValidationError(_("This cell is empty."), empty_column)
            order_id, number = find_order(values["number"])
            if (first := rows.setdefault(order_id, ShipmentRow(row_number, number, parcel))).parcel != parcel:
                raise ValidationError(_("Row %d has another shipment for this order.") % first.row_number)
        except ValidationError as error:
            report.errors.append(RowError(error.messages[0], row_number, error.code or ""))
    return rows


def parse_cells(columns: list[str], cells: Cells) -> dict[str, str]:
    """Return the text of each of COLUMNS. The `code` of a ValidationError is the column's name."""
    values = dict.fromkeys(COLUMNS, "")
    for name, cell in zip_longest(columns, cells):
        if name in COLUMNS and cell is MERGED_CELL:
            raise ValidationError(_("This cell is merged with another column. Unmerge it."), name)
        if is_empty(cell) or (name and name not in COLUMNS):
            continue
        if not name:
            message = _("%s is under no heading. If it belongs to the cell before it, put both in quotes.")
            raise ValidationError(message % quote_cell(cell))
        if isinstance(cell, InvalidCell):
            raise ValidationError(cell.message, name)
        try:
            # The CSV export writes an apostrophe before a long number.
            values[name] = " ".join(
                parse_text(cell.strip() if isinstance(cell, str) else cell).removeprefix("'").split()
            )
        except ValidationError as error:
            raise ValidationError(f"{quote_cell(cell)}: {error.messages[0]}", name) from None
        if len(values[name]) > MAX_CELL_LENGTH:
            raise ValidationError(_("This is longer than %d characters.") % MAX_CELL_LENGTH, name)
    return values


def find_order(text: str) -> tuple[int, str]:
    """Return the id and number of the order whose number or short reference is `text`."""
    prefix = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text)).lower()
    matches = []
    if NUMBER_OR_REFERENCE.fullmatch(prefix):
        orders = Order.objects.filter(number__range=(prefix, prefix.ljust(32, "f")))
        matches = list(orders.values_list("pk", "number")[:2])
    if not matches:
        raise ValidationError(_("No order has the number or reference %s.") % quote_cell(text), "number")
    if len(matches) > 1:
        raise ValidationError(
            _("Several orders have the reference %s. Use the full number.") % text, "number"
        )
    return matches[0]
