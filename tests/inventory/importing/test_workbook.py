import io
import tracemalloc
from datetime import datetime
from decimal import Decimal
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook

from inventory.importing.run import import_sales
from inventory.models import Sale

HEADER = ["slug", "sku", "name", "price", "units", "opens_at", "closes_at", "published", "rehearsal", "notes"]
OPENS_AT = datetime.fromisoformat("2090-01-01 10:00")


def fill_worksheet(sheet, *slugs):
    sheet.append(HEADER)
    for slug in slugs:
        sheet.append([slug, slug, "Kettle", 9.9, 10, OPENS_AT, "2090-01-02 10:00"])


@pytest.fixture
def sheet(db):
    sheet = Workbook().active
    fill_worksheet(sheet, "a", "b")
    return sheet


def save_workbook(sheet, old_xml=b"", new_xml=b""):
    """Return the workbook as a file. `new_xml` replaces `old_xml`, for content that openpyxl cannot write."""
    source, target = io.BytesIO(), io.BytesIO()
    sheet.parent.save(source)
    with ZipFile(source) as original, ZipFile(target, "w", ZIP_DEFLATED) as patched:
        parts = {name: original.read(name) for name in original.namelist()}
        assert any(old_xml in part for part in parts.values())
        for name, part in parts.items():
            patched.writestr(name, part.replace(old_xml, new_xml))
    return io.BytesIO(target.getvalue())


def import_workbook(sheet, *replacement):
    """Return the import's errors as text."""
    return [str(error) for error in import_sales(save_workbook(sheet, *replacement)).errors]


@pytest.mark.parametrize("result", [b"<v />", b"<v>0</v>"], ids=["no result", "placeholder result"])
def test_uncalculated_formula_is_rejected_only_in_imported_column(sheet, result):
    sheet["H2"] = sheet["J3"] = "=1=2"
    [error] = import_workbook(sheet, b"<v />", result)
    assert error.startswith("row 2, published: This formula is not calculated.")


def test_calculated_formula_is_read_as_its_result(sheet):
    sheet["H2"] = "=1=2"
    assert import_workbook(sheet, b"><f>1=2</f><v />", b' t="b"><f>1=2</f><v>0</v>') == []
    assert dict(Sale.objects.values_list("slug", "published")) == {"a": False, "b": True}


def test_vertically_merged_cell_applies_to_each_row(sheet):
    sheet["H2"] = False
    sheet.merge_cells("H2:H3")
    fill_worksheet(sheet, "c")
    assert import_workbook(sheet) == []
    assert dict(Sale.objects.values_list("slug", "published")) == {"a": False, "b": False, "c": True}


def test_cell_merged_across_imported_columns_is_rejected(sheet):
    sheet["H2"] = True
    sheet.merge_cells("H2:J2")
    assert import_workbook(sheet) == [
        "row 2, rehearsal: This cell is merged with another column. Unmerge it."
    ]


def test_hidden_rows_and_imported_columns_are_rejected(sheet):
    sheet["H2"], sheet["J2"] = False, "A note"
    sheet.column_dimensions["H"].hidden = sheet.column_dimensions["J"].hidden = True
    sheet.row_dimensions[3].hidden = True
    column_error, row_error = import_workbook(sheet)
    assert column_error.startswith("row 2, published: 'FALSE': This cell is in a hidden row or column")
    assert row_error.startswith("row 3, slug: 'b': This cell is in a hidden row or column")


def test_second_worksheet_with_sales_is_rejected_unless_hidden(sheet):
    fill_worksheet(second := sheet.parent.create_sheet("Autumn"), "c")
    assert import_workbook(sheet) == ["The worksheets 'Sheet' and 'Autumn' both have rows. Keep only one."]
    second.sheet_state = "hidden"
    report = import_sales(save_workbook(sheet))
    assert "The worksheet 'Autumn' is not read." in report.warnings
    assert Sale.objects.count() == 2


@pytest.mark.parametrize(
    ("coordinate", "value", "number_format", "field", "expected"),
    [
        ("B2", 7, "000", "product__sku", "007"),
        ("B2", 7, '"K-"000', "product__sku", "K-007"),
        ("B2", 1.1, "0.00", "product__sku", "1.10"),
        ("B2", 6901234567892, "General", "product__sku", "6901234567892"),
        ("C2", "Kettle", "0;-0;0;_(@_)", "product__name", "Kettle"),
        ("C2", True, "General", "product__name", "TRUE"),
        ("C2", "One_x000D_\nTwo", "General", "product__name", "One\nTwo"),
        ("D2", 3.3 * 3, "General", "price", Decimal("9.90")),
        ("D2", 15.992, "0.00", "price", Decimal("15.99")),
        ("D2", 9.9, "0.00E+00", "price", Decimal("9.90")),
        ("D2", 1234.5, "[$$-409]#,##0.00;[Red]-[$$-409]#,##0.00", "price", Decimal("1234.50")),
        ("D2", 9.9, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "price", Decimal("9.90")),
        ("E2", 2500, '#,##0" pcs"', "stock__units", 2500),
        ("H2", 0, "General", "published", False),
    ],
)
def test_cell_is_read_as_displayed(sheet, coordinate, value, number_format, field, expected):
    sheet[coordinate].value, sheet[coordinate].number_format = value, number_format
    assert import_workbook(sheet) == []
    assert Sale.objects.values_list(field, flat=True).get(slug="a") == expected


@pytest.mark.parametrize(
    ("coordinate", "value", "number_format", "cause"),
    [
        ("B2", 1234567890123456789, "General", "drops digits"),
        ("B2", 1234567, "000-0000", "'000-0000' is not supported"),
        ("C2", "#REF!", "General", "formula in this cell has failed"),
        ("D2", 0.5, "0%", "'0%' is not supported"),
        ("D2", 9.9, "#,##0.00 [$€-407]", "not an amount in USD"),
        ("D2", 9900, "0.0,", "not supported"),
        ("D2", -9.9, "0.00", "cannot be negative"),
        ("F2", OPENS_AT, "yyyy-mm-dd", "hides its time of day"),
        ("H2", 1, ";;;", "not supported"),
        ("H2", "yes", ";;;", "not supported"),
        ("H2", "yes", '0;0;0;"no"', "not supported"),
    ],
)
def test_cell_with_misleading_display_is_rejected(sheet, coordinate, value, number_format, cause):
    sheet[coordinate].value, sheet[coordinate].number_format = value, number_format
    [error] = import_workbook(sheet)
    assert error.startswith(f"row 2, {HEADER[sheet[coordinate].column - 1]}: ")
    assert cause in error


def test_row_of_five_million_empty_cells_is_rejected_in_bounded_memory(sheet):
    file = save_workbook(sheet, b"</sheetData>", b"<row>" + b"<c/>" * 5_000_000 + b"</row></sheetData>")
    tracemalloc.start()
    try:
        [error] = import_sales(file).errors
        _current_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "too many cells" in error.message
    assert peak_bytes < 30 * 2**20
