import csv
import io
from datetime import UTC, datetime
from decimal import Decimal
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook

from inventory.importing.columns import FIELDS, build_template_sheet
from inventory.importing.run import import_sales
from inventory.models import Sale

HEADER = "slug,sku,name,price,units,opens_at,closes_at"
ROW = "tea,007,龙井 茶,1234.50,2500,2030-03-14 10:00,2030-03-24 18:00"
CLEAN = f"{HEADER}\n{ROW}\n"


def build_workbook(*rows):
    book, file = Workbook(), io.BytesIO()
    book.active.append(["Notes on the first worksheet"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(file)
    return file.getvalue()


def build_archive(content):
    file = io.BytesIO()
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as zipped:
        zipped.writestr("xl/sharedStrings.xml", content)
    return file.getvalue()


def import_content(content, **options):
    return import_sales(io.BytesIO(content.encode() if isinstance(content, str) else content), **options)


TIMES = [datetime.fromisoformat(text) for text in ROW.split(",")[-2:]]
FILE_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";").replace("1234.50", "1.234,50").replace("2500", "2.500"),
    "tabs": CLEAN.replace(",", "\t"),
    "all quoted": "\n".join('"' + line.replace(",", '";"') + '"' for line in (HEADER, ROW)),
    "headings": f"Slug, SKU ,NAME,Price,Units,Opens At,closes-at\n{ROW}",
    "title and empty rows": f'"Spring" sales; draft\n\n{HEADER}\n,,,,,,\n\n{ROW}\n \n',
    "padding": CLEAN.replace(",", " , ").replace("井 茶", "井\N{NO-BREAK SPACE}茶"),
    "empty columns": f",{HEADER},,\n,{ROW},,\n",
    "xlsx": build_workbook(
        ["Sales"], [], HEADER.split(","), [], ["tea", "007", "龙井 茶", 1234.5, 2500, *TIMES]
    ),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_imports_same_values(db, variant):
    assert import_content(FILE_VARIANTS[variant]).errors == []
    stored = Sale.objects.values_list("slug", "product__sku", "product__name", "price", "stock__available")
    assert stored.get() == ("tea", "007", "龙井 茶", Decimal("1234.50"), 2500)
    assert Sale.objects.get(opens_at=datetime(2030, 3, 14, 10, tzinfo=UTC)).published


UNREADABLE_FILES = {
    "row 2: The file is not UTF-8": lambda: CLEAN.encode("gbk"),
    "not UTF-8": lambda: CLEAN.encode("utf-16"),
    "No header": lambda: "",
    "row 1: The header lacks these columns: units": lambda: CLEAN.replace("units", "count"),
    "row 1, price: The header has this column twice": lambda: f"{HEADER},Price\n{ROW},1",
    "Is it rehearsal?": lambda: f"{HEADER},rehersal\n{ROW},true",
    "row 2: A quotation mark": lambda: CLEAN.replace("龙", '"龙'),
    "row 2: '2030-03-24 18:00' is under no heading": lambda: CLEAN.replace("1234.50", "1234,50"),
    "damaged": lambda: FILE_VARIANTS["xlsx"][:2000],
    "not an xlsx": lambda: build_archive(b"text"),
    "unpacks to more than 100 MB": lambda: build_archive(bytes(101 * 2**20)),
    "larger than 20 MB": lambda: bytes(20 * 2**20 + 1),
    "more than 50,000 rows": lambda: HEADER + "\nx" * 50_001,
}


@pytest.mark.parametrize("cause", UNREADABLE_FILES)
def test_unreadable_file_reports_one_error_with_cause(db, cause):
    [error] = import_content(UNREADABLE_FILES[cause]()).errors
    assert cause in str(error)
    assert not Sale.objects.exists()


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("slug", "no spaces"),
        ("slug", ""),
        ("sku", "6.90123E+12"),
        ("name", "n" * 201),
        ("name", "nul\0"),
        ("description", "d" * 5001),
        ("price", "-1"),
        ("usual_price", "0"),
        ("price", "9.9999"),
        ("price", "10000000000"),
        ("units", "-1"),
        ("units", "1.5"),
        ("units", "1000000001"),
        ("closes_at", "2030-03-14 10:00"),
        ("limit_per_buyer", "0"),
        ("rehearsal", "maybe"),
    ],
    ids=lambda text: text[:16],
)
def test_invalid_cell_is_reported_by_row_and_column(db, column, cell):
    row = dict(zip(HEADER.split(","), ROW.split(","), strict=True)) | {column: cell}
    errors = import_content(f"Title\n{','.join(row)}\n\n{','.join(row.values())}").errors
    assert [(error.row, error.column) for error in errors] == [(4, column)]


def test_unknown_column_is_ignored_with_warning(db):
    report = import_content(f"{HEADER},Remarks\n{ROW},ask the buyer")
    assert (report.created[0].slug, report.warnings) == ("tea", ["The column 'Remarks' is not read."])


def test_template_has_every_column_and_imports_as_draft(db):
    assert set(next(csv.reader(build_template_sheet().decode("utf-8-sig").splitlines()))) == set(FIELDS)
    assert import_content(build_template_sheet()).errors == []
    assert not Sale.objects.get().published
