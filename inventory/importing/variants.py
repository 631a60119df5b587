"""Merge the rows that share a slug into one sale with variants."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from inventory.bulk import Row
from inventory.importing.report import Report, RowError
from inventory.sales import VariantValues, validate_variants

NumberedRows = Mapping[int, Row]  # By row number.
VARIANT_COLUMNS = ("variant", "variant_sku", "units")  # Every other column describes the whole sale.


def merge_variant_rows(rows: NumberedRows, report: Report) -> NumberedRows:
    """Return one row for each slug, under the number of its first row. Errors go to `report`."""
    groups: dict[str, dict[int, Row]] = defaultdict(dict)
    for row_number, row in rows.items():
        groups[row["slug"]][row_number] = row
    sales = {}
    for group in groups.values():
        first_number, *other_numbers = group
        if any("variant" in row or "variant_sku" in row for row in group.values()):
            sale = merge_sale_values(group, report)
            if variants := collect_variants(group, report):
                sales[first_number] = sale | {"variants": variants}
        else:
            sales[first_number] = dict(group[first_number])
            message = _("Row %d has the same slug. Name each row in a variant column, or use another slug.")
            report.errors += [RowError(message % first_number, number, "slug") for number in other_numbers]
    return sales


def merge_sale_values(group: NumberedRows, report: Report) -> dict[str, Any]:
    """A value may stand in any rows of `group`, but they must agree."""
    sale: dict[str, Any] = {}
    for row_number, row in group.items():
        for name, value in row.items():
            if name not in VARIANT_COLUMNS and sale.setdefault(name, value) != value:
                message = _("An earlier row gives the sale %s another value here.") % row["slug"]
                hint = _("A variant's own SKU belongs in the column variant_sku.") if name == "sku" else ""
                report.errors.append(RowError(f"{message} {hint}".strip(), row_number, name))
    return sale


def collect_variants(group: NumberedRows, report: Report) -> tuple[VariantValues, ...]:
    """Return no variants if one is invalid, and report the first row that makes the list invalid."""
    variants = tuple(
        VariantValues(row.get("variant", ""), row.get("variant_sku", ""), row["units"])
        for row in group.values()
    )
    if validate_variants(variants):
        for count, row_number in enumerate(group, 1):
            if error := validate_variants(variants[:count]):
                report.errors.append(RowError(error, row_number, "variant"))
                return ()
    return variants
