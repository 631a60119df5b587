"""Compare parsed rows with the database, and decide what to write. Nothing here writes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.bulk import Row
from inventory.importing.columns import DELIVERY_MODES, PRODUCT_FIELDS, SALE_FIELDS
from inventory.importing.report import Report, RowError, SaleChange
from inventory.importing.variants import NumberedRows, merge_variant_rows
from inventory.models import LedgerEntry, LedgerReason, Product, Sale
from inventory.money import validate_minimum_price
from inventory.sales import VariantValues, get_changed_fields, get_sale_values, has_opened, validate_changes

COLUMNS_BY_FIELD = {"product": "sku", "variants": "variant", "requires_delivery": "delivery"}


@dataclass
class Plan:
    stored_products: dict[str, Row] = field(default_factory=dict)  # By SKU.
    new_products: list[Row] = field(default_factory=list)
    product_edits: dict[str, Row] = field(default_factory=dict)  # Changed values, by SKU.
    new_sales: list[Row] = field(default_factory=list)
    sale_edits: dict[int, Row] = field(default_factory=dict)  # Changed values, by sale id.


def build_plan(rows: NumberedRows, report: Report) -> Plan:
    """Return the writes that `rows` require, and describe each of them, or each error, in `report`."""
    plan, rows = Plan(), merge_variant_rows(rows, report)
    check_letter_case(rows, "slug", Sale.objects.values_list("slug", flat=True), report)
    check_letter_case(rows, "sku", Product.objects.values_list("sku", flat=True), report)
    plan_products(plan, rows, report)
    plan_sales(plan, rows, report)
    return plan


def check_letter_case(rows: NumberedRows, column: str, stored_keys: Iterable[str], report: Report) -> None:
    """Reject a new key that differs only in letter case from a stored key, or from an earlier row's."""
    known_keys = set(stored_keys)
    keys_by_casefold = {key.casefold(): key for key in known_keys}
    for row_number, row in rows.items():
        key = row[column]
        if key not in known_keys and (other := keys_by_casefold.setdefault(key.casefold(), key)) != key:
            message = _("%(key)r differs from %(other)r only in letter case.") % {"key": key, "other": other}
            report.errors.append(RowError(message, row_number, column))


def plan_products(plan: Plan, rows: NumberedRows, report: Report) -> None:
    """Several rows may share a SKU if their product values do not conflict."""
    products: dict[str, dict[str, Any]] = defaultdict(dict)
    for row_number, row in rows.items():
        for name in PRODUCT_FIELDS:
            if name in row and products[row["sku"]].setdefault(name, row[name]) != row[name]:
                message = _("An earlier row gives the SKU %s another value here.") % row["sku"]
                report.errors.append(RowError(message, row_number, name))
    plan.stored_products = {row["sku"]: row for row in Product.objects.filter(sku__in=products).values()}
    for sku, values in products.items():
        if sku not in plan.stored_products:
            plan.new_products.append(values)
        elif changes := get_changed_fields(plan.stored_products[sku], values):
            plan.product_edits[sku] = changes


def plan_sales(plan: Plan, rows: NumberedRows, report: Report) -> None:
    row_numbers = {row["slug"]: row_number for row_number, row in rows.items()}
    products = {product["id"]: product for product in plan.stored_products.values()}
    edited_product_ids = [plan.stored_products[sku]["id"] for sku in plan.product_edits]
    affected_sales = Sale.objects.filter(Q(slug__in=row_numbers) | Q(product__in=edited_product_ids))
    stored_sales = {
        sale["slug"]: {**products.get(sale["product_id"], {}), **sale}
        for sale in get_sale_values(affected_sales.order_by("pk"))
    }
    restocked_units = get_restocked_units([sale["id"] for sale in stored_sales.values()])
    closed_ids, now = get_closed_early_ids(), timezone.now()
    published_default = {"published": SALE_FIELDS["published"].get_default()}

    for slug, row_number in row_numbers.items():
        row = dict(rows[row_number])
        if "delivery" in row:
            row["requires_delivery"] = DELIVERY_MODES[row.pop("delivery")]
        if stored := stored_sales.get(slug):
            values = {name: value for name, value in row.items() if name not in PRODUCT_FIELDS}
            values["product_id"] = plan.stored_products.get(row["sku"], {}).get("id")
            restocked = restocked_units.get(stored["id"], {})
            if "variants" in values:
                values["variants"] = merge_stored_variants(values["variants"], stored, restocked)
            elif values["units"] == stored["units"] - restocked.get("", 0):
                del values["units"]  # Importing the same file again must not undo a restock.
            if changes := get_changed_fields(stored, values):
                plan.sale_edits[stored["id"]] = changes
            errors = validate_changes(stored, changes) | find_reverted_edits(stored, changes, closed_ids)
            for name, message in errors.items():
                report.errors.append(RowError(message, row_number, COLUMNS_BY_FIELD.get(name, name)))
            changes = {**changes, **plan.product_edits.get(row["sku"], {})}
            change = SaleChange(slug, row_number, stored["currency"], stored, changes)
            (report.updated if changes else report.unchanged).append(change)
            if changes.get("published"):
                change.warnings.append(_("This publishes a sale that is now hidden."))
            listed_names = {each.name for each in changes.get("variants", stored["variants"])}
            if removed := [each.name for each in stored["variants"] if each.name not in listed_names]:
                change.warnings.append(_("This removes the variants %s.") % ", ".join(removed))
            if "price" in changes and stored["published"] and stored["opens_at"] <= now < stored["closes_at"]:
                change.warnings.append(_("This changes the price of a running sale."))
        else:
            plan.new_sales.append(row)
            values = {name: value for name, value in {**published_default, **row}.items() if name != "slug"}
            change = SaleChange(slug, row_number, settings.SECKILL_CURRENCY, None, values)
            report.created.append(change)
        if "price" in change.values:
            try:
                validate_minimum_price(row["price"], change.currency)
            except ValidationError as error:
                report.errors.append(RowError(error.messages[0], row_number, "price"))
            if not row["price"]:
                change.warnings.append(_("The price is 0, so buyers get this for free."))
        if "closes_at" in change.values and row["closes_at"] <= now:
            change.warnings.append(_("This sale would already be closed: closes_at is in the past."))

    # A product edit also changes the sales of that product that the file does not list.
    listed_skus = {stored.get("sku") for slug, stored in stored_sales.items() if slug in row_numbers}
    rows_by_sku = {row["sku"]: row_number for row_number, row in rows.items()}
    for slug, stored in stored_sales.items():
        if slug in row_numbers:
            continue
        edits = plan.product_edits[stored["sku"]]
        warning = _("This sale is not in the file, but it shares the edited product.")
        report.updated.append(SaleChange(slug, None, stored["currency"], stored, edits, [warning]))
        # The usual cause is a copied row whose SKU was not changed.
        if "name" in edits and stored["sku"] not in listed_skus and now < stored["closes_at"]:
            message = _(
                "This would rename %(name)r, the product of the sale %(slug)s. "
                "Use another SKU, or add that sale's row to the file."
            )
            report.errors.append(RowError(message % stored, rows_by_sku[stored["sku"]], "name"))


def merge_stored_variants(
    variants: Iterable[VariantValues], stored: Row, restocked: Mapping[str, int]
) -> tuple[VariantValues, ...]:
    """Keep what a file must not undo: restocks, a SKU whose cell is empty, and an opened sale's order."""
    stored_variants, merged = {each.name: each for each in stored["variants"]}, {}
    for name, sku, units in variants:
        if old := stored_variants.get(name):
            sku, units = sku or old.sku, old.units if units == old.units - restocked.get(name, 0) else units
        merged[name] = VariantValues(name, sku, units)
    keeps_order = has_opened(stored) and merged.keys() == stored_variants.keys()
    return tuple(merged[name] for name in (stored_variants if keeps_order else merged))


def find_reverted_edits(stored: Row, changes: Row, closed_early_ids: Collection[int]) -> dict[str, str]:
    """Return an error message, by column, for each change that an outdated file must not make."""
    errors = {}
    is_extended = changes.get("closes_at", stored["closes_at"]) > stored["closes_at"]
    if is_extended and stored["id"] in closed_early_ids:
        errors["closes_at"] = _(
            "The sale was closed early. Remove this row, or reopen the sale in the admin."
        )
    if stored["has_orders"] and changes.get("published") is False:
        errors["published"] = _("This would hide a sale that has orders. Empty the cell, or use the admin.")
    return errors


def get_closed_early_ids() -> set[int]:
    """Return the ids of the sales that staff closed and have not reopened."""
    entries = LedgerEntry.objects.filter(reason=LedgerReason.CLOSED, at__gte=F("sale__closes_at"))
    return set(entries.exclude(by="").values_list("sale", flat=True))


def get_restocked_units(sale_ids: Collection[int]) -> dict[int, dict[str, int]]:
    """Return, by sale id and variant, the units that restocks have added since `units` was last edited."""
    reasons = [LedgerReason.RESTOCKED, LedgerReason.EDITED]
    entries = LedgerEntry.objects.filter(sale__in=sale_ids, reason__in=reasons).exclude(change=0)
    units: dict[int, dict[str, int]] = defaultdict(Counter)
    for sale_id, name, reason, change in entries.order_by("id").values_list(
        "sale", "variant", "reason", "change"
    ):
        units[sale_id][name] = units[sale_id][name] + change if reason == LedgerReason.RESTOCKED else 0
    return units
