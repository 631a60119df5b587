"""Exports of orders, as CSV or xlsx, and of payments, as CSV. Rows are oldest first."""

import codecs
import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from babel import Locale
from django.core.exceptions import ValidationError
from django.db.models import OuterRef, QuerySet, Subquery
from django.utils.timezone import get_default_timezone
from django.utils.translation import gettext as _

from inventory.models import Variant
from orders.fulfillment.addresses import format_address
from orders.models import Order, Payment, format_reference
from orders.shop.models import TermsAcceptance
from orders.shop.terms import select_acceptance

# The byte-order mark makes Excel read UTF-8. A reader that does not expect it includes it in the first
# heading, so the first column is the least important one.
ORDER_COLUMNS = {
    "sale": "sale__slug",
    **{name: name for name in ("number", "status", "quantity", "unit_price")},
    "total": "unit_price",  # Computed in Python, because SQLite multiplies in floating point.
    **{name: name for name in ("currency", "placed_at", "paid_at", "ended_at", "sku")},
    "buyer": "buyer__username",
    "email": "buyer__email",
    "recipient": "delivery__name",
    "address": "delivery__address",  # Joined with the address's other fields.
    "phone": "delivery__phone",
    "rehearsal": "sale__rehearsal",
    "reference": "number",
    "product": "sale__product__name",
    **{name: name for name in ("variant", "variant_sku", "shipping_fee")},
    "delivery": "sale__requires_delivery",
    "street": "delivery__address",
    **{name: f"delivery__{name}" for name in ("city", "region", "postal_code", "country")},
    **{name: f"shipment__{name}" for name in ("carrier", "tracking", "shipped_at")},
    "terms_accepted_at": "buyer",  # Replaced by the time of that buyer's acceptance.
}
ORDER_TIME_COLUMNS = ("placed_at", "paid_at", "ended_at", "shipped_at", "terms_accepted_at")
# The columns that can hold what a user typed.
ORDER_TEXT_COLUMNS = (
    *("sale", "sku", "buyer", "email", "recipient", "address", "phone", "product", "variant", "variant_sku"),
    *("street", "city", "region", "postal_code", "carrier", "tracking"),
)
PAYMENT_COLUMNS = {
    "sale": "order__sale__slug",
    "order": "order__number",
    **{name: name for name in ("provider", "reference", "amount", "currency", "state", "refund_cause")},
    **{name: name for name in ("refunded_amount", "last_error", "started_at", "received_at", "refunded_at")},
    "rehearsal": "order__sale__rehearsal",
}
PAYMENT_TIME_COLUMNS = ("started_at", "received_at", "refunded_at")
Row = dict[str, Any]  # By heading.
CHUNK_SIZE = 2000
MAX_XLSX_ROWS = 20_000
ENGLISH_COUNTRY_NAMES = Locale("en").territories
BOOLEANS = {True: "true", False: "false"}

# Where a cell may start: a spreadsheet set to another delimiter also splits at these characters.
FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@－＝＋＠])|^(?=[\t\r\n])')
LOSSY_NUMBER = re.compile(r"0\d+|\d{12,}")
# What xlsx stores as _xHHHH_: characters that XML lacks, and an underscore that would start such an escape.
XLSX_ESCAPED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def export_orders(orders: QuerySet[Order]) -> Iterator[bytes]:
    return stream_csv(ORDER_COLUMNS, read_order_rows(orders), ORDER_TEXT_COLUMNS)


def export_orders_as_xlsx(orders: QuerySet[Order]) -> bytes:
    """Raise ValidationError for more than MAX_XLSX_ROWS orders: a workbook cannot be streamed."""
    # Imported here, so that other commands do not load openpyxl.
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    if orders.order_by()[MAX_XLSX_ROWS:].exists():
        raise ValidationError(
            _("An xlsx export holds at most %d orders. Select fewer, or use CSV.") % MAX_XLSX_ROWS
        )
    workbook, content = Workbook(write_only=True), io.BytesIO()
    sheet = workbook.create_sheet("orders")
    sheet.freeze_panes = "A2"
    for index, name in enumerate(ORDER_COLUMNS, 1):
        column = sheet.column_dimensions[get_column_letter(index)]
        column.width = 34 if name in ("number", "email", "address", "street", *ORDER_TIME_COLUMNS) else 16
        column.number_format = "@"  # A tracking number that is typed into an empty cell stays text too.
    sheet.append(list(ORDER_COLUMNS))

    def build_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, XLSX_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", value))
        cell.data_type, cell.number_format = "s", "@"  # Otherwise text that starts with "=" is a formula.
        return cell

    for row in read_order_rows(orders):
        sheet.append([None if value == "" else build_cell(value) for value in row.values()])
    workbook.save(content)
    return content.getvalue()


def export_payments(payments: QuerySet[Payment]) -> Iterator[bytes]:
    rows = (format_times(row, PAYMENT_TIME_COLUMNS) for row in read_rows(payments, PAYMENT_COLUMNS))
    return stream_csv(PAYMENT_COLUMNS, rows, ("sale", "reference", "last_error"))


def read_order_rows(orders: QuerySet[Order]) -> Iterator[Row]:
    variants = Variant.objects.filter(sale=OuterRef("sale"), name=OuterRef("variant"))
    rows = read_rows(orders.annotate(variant_sku=Subquery(variants.values("sku"))), ORDER_COLUMNS)
    while chunk := list(islice(rows, CHUNK_SIZE)):
        acceptances = defaultdict(list)
        for each in TermsAcceptance.objects.filter(buyer__in={row["terms_accepted_at"] for row in chunk}):
            acceptances[each.buyer_id].append(each)
        for row in chunk:
            acceptance = None
            if candidates := acceptances.get(row["terms_accepted_at"]):
                order = Order(placed_at=row["placed_at"], paid_at=row["paid_at"], ended_at=row["ended_at"])
                acceptance = select_acceptance(order, candidates)
            row["terms_accepted_at"] = acceptance and acceptance.accepted_at
            row["total"] = row["unit_price"] * row["quantity"] + row["shipping_fee"]
            row["reference"] = format_reference(row["number"])
            row["delivery"] = "ship" if row["delivery"] else "none"
            if row["country"]:  # In English, the language of international mail.
                row["address"] = format_address(row, ENGLISH_COUNTRY_NAMES[row["country"]])
            yield format_times(row, ORDER_TIME_COLUMNS)


def read_rows(queryset: QuerySet[Any], columns: dict[str, str]) -> Iterator[Row]:
    """`columns` maps each heading to its lookup."""
    for values in (
        queryset.prefetch_related(None).order_by("id").values_list(*columns.values()).iterator(CHUNK_SIZE)
    ):
        row = dict(zip(columns, values, strict=True))
        row["rehearsal"] = BOOLEANS[row["rehearsal"]]
        yield row


def format_times(row: Row, columns: Iterable[str]) -> Row:
    zone = get_default_timezone()
    return row | {name: row[name].astimezone(zone).isoformat(" ", "seconds") for name in columns if row[name]}


def stream_csv(headings: Iterable[str], rows: Iterator[Row], text_columns: Iterable[str]) -> Iterator[bytes]:
    """Yield the file in chunks of CHUNK_SIZE rows, so that memory use does not depend on the row count."""
    yield codecs.BOM_UTF8 + encode_csv([headings])
    cells = (
        (row | {name: escape_text(row[name]) for name in text_columns if row[name]}).values() for row in rows
    )
    while chunk := encode_csv(islice(cells, CHUNK_SIZE)):
        yield chunk


def escape_text(text: str) -> str:
    """Insert an apostrophe before text that a spreadsheet would evaluate, or convert to another number."""
    return f"'{text}" if LOSSY_NUMBER.fullmatch(text) else FORMULA.sub("'", text)


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
