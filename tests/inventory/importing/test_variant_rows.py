import io

import pytest
from openpyxl import Workbook

from inventory.importing.columns import build_template_sheet
from inventory.importing.run import import_sales
from inventory.models import Sale
from inventory.stock import restock
from orders.reports.audit import audit_sales

HEADER = "slug,sku,name,price,opens_at,closes_at,variant,variant_sku,units,delivery"
UPCOMING = "shoe,SHOE,Runner,49,2098-01-01,2099-01-01"
RUNNING = UPCOMING.replace("2098", "2020")


def import_lines(*lines):
    return import_sales(io.BytesIO("\n".join([HEADER, *lines]).encode()))


def import_variants(sale_cells, *variant_cells):
    return import_lines(*(f"{sale_cells},{cells}" for cells in variant_cells))


def get_variants():
    return list(Sale.objects.get(slug="shoe").variants.values_list("name", "sku", "units", "available"))


def test_rows_with_one_slug_create_one_sale_in_row_order(db):
    report = import_lines(
        f"{UPCOMING},42,S-42,3",
        "cap,CAP,Cap,5,2098-01-01,2099-01-01,,,9",
        f'{UPCOMING},"40,5",,0',
        "shoe,,,,,, Extra  wide ,,4",
    )
    assert [change.slug for change in report.created] == ["shoe", "cap"]
    assert ("variants", "", "42 (S-42) × 3, 40,5 × 0, Extra wide × 4") in report.created[0].format_values()
    assert get_variants() == [("42", "S-42", 3, 3), ("40,5", "", 0, 0), ("Extra wide", "", 4, 4)]
    assert Sale.objects.get(slug="shoe").stock.units == 7
    assert not audit_sales(Sale.objects.all())


def test_numeric_xlsx_cells_give_variant_names_as_displayed(db):
    workbook, file = Workbook(), io.BytesIO()
    for cells in (
        HEADER.split(","),
        *([*UPCOMING.split(","), size, 1000 + index, 2] for index, size in enumerate([42, 42.5])),
    ):
        workbook.active.append(cells)
    workbook.save(file)
    assert not import_sales(io.BytesIO(file.getvalue())).errors
    assert get_variants() == [("42", "1000", 2, 2), ("42.5", "1001", 2, 2)]


@pytest.mark.parametrize(
    ("second_row", "column", "message"),
    [
        (f"{UPCOMING},s,,1", "variant", "'s' appears more than once"),
        (f"{UPCOMING},,,1", "variant", "needs a name"),
        (f"{UPCOMING},M,,1000000000", "variant", "at most 1000000000 units"),
        (f"{UPCOMING},{'M' * 65},,1", "variant", "at most 64 characters"),
        (f"{UPCOMING},M,,", "units", "empty"),
        (f"{UPCOMING},M,,1,none", "delivery", "another value"),
        (f"{UPCOMING},M,,1,pickup", "delivery", "ship or none"),
        ("shoe,SHOE,Runner,50,,,M,,1", "price", "another value"),
        ("shoe,SHOE-M,,,,,M,,1", "sku", "variant_sku"),
    ],
)
def test_invalid_variant_row_is_reported_and_nothing_is_written(db, second_row, column, message):
    [error] = import_lines(f"{UPCOMING},S,,1,ship", second_row).errors
    assert (error.row, error.column) == (3, column)
    assert message in error.message
    assert not Sale.objects.exists()


def test_variant_sku_without_variant_is_rejected(db):
    assert [error.column for error in import_variants(UPCOMING, ",S-42,1").errors] == ["variant"]


def test_import_before_opening_replaces_variants_and_warns_of_removals(db):
    import_variants(UPCOMING, ",,5")
    import_variants(UPCOMING, "S,s,1", "M,m,2")
    [change] = import_variants(UPCOMING, "L,,3", "M,,4").updated
    assert change.warnings == ["This removes the variants S."]
    assert get_variants() == [("L", "", 3, 3), ("M", "m", 4, 4)]
    assert "units of each" in import_variants(UPCOMING, ",,5").errors[0].message
    assert not audit_sales(Sale.objects.all())


def test_import_after_opening_keeps_restocks_and_changes_only_skus(make_order):
    import_variants(RUNNING, "S,s,1", "M,m,2")
    make_order(sale := Sale.objects.get(), variant="M")
    restock(sale, 5, variant="S", note="found")
    assert import_variants(RUNNING, "M,m,2", "S,s,1").unchanged
    for variants in ["S,s,1"], ["S,s,1", "M,m,3"], ["S,s,1", "M,m,2", "L,,1"]:
        assert "has opened with S (s) × 6, M (m) × 2" in import_variants(RUNNING, *variants).errors[0].message
    assert [error.column for error in import_variants(RUNNING, "S,s,1", "M,m,two").errors] == ["units"]
    assert import_variants(RUNNING, "S,s,6", "M,corrected,2").updated
    assert get_variants() == [("S", "s", 6, 6), ("M", "corrected", 2, 1)]
    assert not audit_sales(Sale.objects.all())


def test_free_sale_without_delivery_is_imported_despite_stripe_minimum(make_order, settings):
    settings.STRIPE_SECRET_KEY = "sk_test_key"
    free = RUNNING.replace(",49,", ",0,")
    [change] = import_variants(free, ",,5,None").created
    assert "free" in change.warnings[0]
    assert ("delivery", "", "none") in change.format_values()
    sale = Sale.objects.get(price=0, requires_delivery=False)
    assert make_order(sale).status == "paid"
    for price in "0", "0.00", "$0", "0E+00":
        assert import_variants(RUNNING.replace(",49,", f",{price},"), ",,5,").unchanged
    assert [error.column for error in import_variants(free, ",,5,ship").errors] == ["delivery"]
    assert "negative" in import_variants(RUNNING.replace(",49,", ",-1,"), ",,5").errors[0].message


def test_template_has_variant_and_delivery_columns(db):
    assert b"delivery,variant,variant_sku" in build_template_sheet()
    assert not import_sales(io.BytesIO(build_template_sheet())).errors
    assert Sale.objects.get().requires_delivery
