"""Create sales, and validate and apply edits to existing ones."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, OuterRef, QuerySet, Subquery
from django.db.models.lookups import IsNull
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.bulk import Row, insert_rows, update_rows
from inventory.models import (
    MAX_UNITS,
    MAX_VARIANT_NAME_LENGTH,
    MAX_VARIANTS,
    LedgerEntry,
    LedgerReason,
    Sale,
    Stock,
    Variant,
)
from inventory.stock import acquire_product_lock, update_stock

# The range condition and ORDER BY force an index scan. With EXISTS, PostgreSQL expects an early match
# and chooses a sequential scan, which reads the whole ledger for a sale that has no orders.
ORDER_ENTRIES = LedgerEntry.objects.filter(
    sale__gte=OuterRef("pk"), sale__lte=OuterRef("pk"), reason=LedgerReason.ORDERED
)
HAS_ORDERS = IsNull(Subquery(ORDER_ENTRIES.order_by("sale").values("sale")[:1]), False)


class VariantValues(NamedTuple):
    name: str
    sku: str
    units: int


def create_sales(offers: Sequence[tuple[Sale, int | Sequence[VariantValues]]], *, by: str = "") -> None:
    """Save new sales, each with its number of units or with its named variants."""
    rows = [
        {**vars(sale), "units" if isinstance(units, int) else "variants": units} for sale, units in offers
    ]
    for (sale, _units), key in zip(offers, insert_sales(rows, by=by), strict=True):
        sale.pk, sale._state.adding, sale._state.db = key, False, Sale.objects.db


@transaction.atomic
def insert_sales(sales: Sequence[Row], *, by: str) -> list[int]:
    """Insert rows of Sale fields plus `units` or `variants`. They are invisible, so this needs no lock."""
    for sale in sales:
        if error := validate_variants(sale.get("variants", ())):
            raise ValidationError({"variants": error})
    keys = insert_rows(Sale, sales)
    variants = dict(zip(keys, map(get_variant_values, sales), strict=True))
    totals = {key: sum(variant.units for variant in variants[key]) for key in keys}
    insert_rows(
        Stock, [{"sale_id": key, "units": units, "available": units} for key, units in totals.items()]
    )
    entries = [
        {"sale_id": key, "variant": name, "change": units}
        for key in keys
        for name, _sku, units in variants[key]
    ]
    insert_variants(variants)
    insert_rows(LedgerEntry, entries, reason=LedgerReason.OFFERED, by=by)
    return keys


def get_variant_values(sale: Row) -> Sequence[VariantValues]:
    """Return the named `variants` of `sale`, or else one unnamed variant with all of its `units`."""
    return sale.get("variants") or [VariantValues("", "", sale["units"])]


def insert_variants(variants_by_sale: Mapping[int, Sequence[VariantValues]]) -> None:
    rows = [
        {"sale_id": sale_id, "name": name, "sku": sku, "units": units, "available": units}
        for sale_id, variants in variants_by_sale.items()
        for name, sku, units in variants
    ]
    insert_rows(Variant, rows)


def validate_variants(variants: Sequence[VariantValues]) -> str | None:
    """Return an error message if `variants` cannot be the named variants of one sale."""
    if len(variants) > MAX_VARIANTS:
        return _("A sale can have at most %d variants.") % MAX_VARIANTS
    if sum(variant.units for variant in variants) > MAX_UNITS:
        return _("A sale can have at most %d units.") % MAX_UNITS
    folded_names = set()
    for name, sku, _units in variants:
        if not name:
            return _("Each variant needs a name.")
        if max(len(name), len(sku)) > MAX_VARIANT_NAME_LENGTH:
            return (
                _("A variant's name and SKU can each have at most %d characters.") % MAX_VARIANT_NAME_LENGTH
            )
        if name.casefold() in folded_names:
            return _("The variant %r appears more than once.") % name
        folded_names.add(name.casefold())
    return None


def edit_sale(sale: Sale, changes: Row, *, by: str = "", note: str = "") -> None:
    """Change these fields of a sale, or its `units` or tuple of `variants`. Call it outside a transaction.

    Raises ValidationError, by field, if a change is not allowed.
    """
    with acquire_product_lock(sale.product_id), transaction.atomic():
        save_edits({sale.pk: changes}, by=by, note=note)
    sale.refresh_from_db()
    vars(sale).pop("variant_list", None)  # refresh_from_db keeps cached properties.


def close_sale(sale: Sale, *, by: str, note: str) -> None:
    """Close `sale` now. A non-empty `by` distinguishes the ledger entry from a scheduled closing."""
    with acquire_product_lock(sale.product_id), transaction.atomic():
        save_edits({sale.pk: {"closes_at": timezone.now()}}, by=by, note=note)
        update_stock(sale, LedgerReason.CLOSED, by=by, note=note, sealed=True)


def validate_edit(sale: Sale, changes: Row) -> None:
    """Raise the ValidationError that `edit_sale` would raise, without writing. For a form's `clean`."""
    [stored] = get_sale_values(Sale.objects.filter(pk=sale.pk))
    if errors := validate_changes(stored, get_changed_fields(stored, changes)):
        raise ValidationError(errors)


def get_sale_values(sales: QuerySet[Sale]) -> list[dict[str, Any]]:
    """Return each sale's field values, plus `units`, `has_orders` and a tuple of its named `variants`."""
    variants = defaultdict(list)
    named_variants = Variant.objects.filter(sale__in=sales.values("pk")).exclude(name="")
    for sale_id, *values in named_variants.values_list("sale", *VariantValues._fields):
        variants[sale_id].append(VariantValues._make(values))
    rows = sales.annotate(units=F("stock__units"), has_orders=HAS_ORDERS).values()
    return [{**row, "variants": tuple(variants[row["id"]])} for row in rows]


def get_changed_fields(before: Row, after: Row) -> dict[str, Any]:
    return {name: value for name, value in after.items() if value != before[name]}


def has_opened(stored: Row) -> bool:
    return bool(stored["has_orders"] or timezone.now() >= stored["opens_at"])


def get_units_by_name(sale: Row) -> dict[str, int]:
    return {variant.name: variant.units for variant in get_variant_values(sale)}


def validate_changes(stored: Row, changes: Row) -> dict[str, str]:
    """Return an error message, by field name, for each of `changes` that is not allowed."""
    errors, after = {}, {**stored, **changes}
    if "product_id" in changes:
        errors["product"] = _("A sale keeps its product. Make a new sale for another product.")
    if after["closes_at"] <= after["opens_at"]:
        errors["closes_at"] = _("A sale must close after it opens.")
    if "variants" in changes and has_opened(stored) and get_units_by_name(after) != get_units_by_name(stored):
        message = _("The sale has opened with %s. Its variants stay, and only a restock changes their units.")
        errors["variants"] = message % (format_variants(stored["variants"]) or _("no variants"))
    elif "variants" in changes and (error := validate_variants(changes["variants"])):
        errors["variants"] = error
    elif "units" in changes and after["variants"] and "variants" not in changes:
        errors["units"] = _("This sale has variants. Give the units of each.")
    elif "units" in changes and has_opened(stored):
        errors["units"] = _("The sale has opened with %(units)d units. Only a restock changes them.") % stored
    if stored["has_orders"] and after["limit_per_buyer"] < stored["limit_per_buyer"]:
        errors["limit_per_buyer"] = _("The sale has orders, so its limit can rise but not fall.")
    if stored["has_orders"] and "rehearsal" in changes:
        errors["rehearsal"] = _("The sale has orders, so it cannot change between rehearsal and real.")
    if stored["has_orders"] and "requires_delivery" in changes:
        errors["requires_delivery"] = _("The sale has orders, so this cannot change.")
    return errors


def save_edits(edits: Mapping[int, Row], *, by: str, note: str) -> None:
    """Apply `edits`, which maps a sale id to new field values. Call it in a transaction."""
    # Lock the stock rows, so that no order commits between validation and the update. Lock them in
    # primary key order, so that two concurrent imports cannot deadlock.
    list(Stock.objects.filter(sale__in=edits).order_by("pk").select_for_update().values_list("pk"))
    rows, field_names, entries, extended_ids, new_variants = [], set[str](), [], [], {}
    for stored in get_sale_values(Sale.objects.filter(pk__in=edits)):
        if not (changes := get_changed_fields(stored, edits[sale_id := stored["id"]])):
            continue
        if errors := validate_changes(stored, changes):
            raise ValidationError(errors)
        rows.append(updated := stored | changes)
        field_names.update(changes)
        if has_opened(stored) and get_units_by_name(updated) == get_units_by_name(stored):
            for name, sku, _units in changes.get(
                "variants", ()
            ):  # Replacing the rows would reset the counts.
                Variant.objects.filter(sale=sale_id, name=name).update(sku=sku)
        elif changes.keys() & {"units", "variants"}:
            new_variants[sale_id] = get_variant_values(updated)
        edit_note = format_edit_note(note, stored, changes)
        entries += [
            {"sale_id": sale_id, "variant": name, "change": change, "note": edit_note}
            for name, change in get_unit_changes(stored, updated).items()
        ]
        if updated["closes_at"] > stored["closes_at"]:
            extended_ids.append(sale_id)
    update_rows(Sale, rows, field_names)
    # Units change only while a sale has no orders, so all of them are available.
    Variant.objects.filter(sale__in=new_variants).delete()
    insert_variants(new_variants)
    totals = {key: sum(variant.units for variant in variants) for key, variants in new_variants.items()}
    stocks = [{"sale_id": key, "units": units, "available": units} for key, units in totals.items()]
    update_rows(Stock, stocks, {"units", "available"})
    insert_rows(LedgerEntry, entries, reason=LedgerReason.EDITED, by=by)
    Stock.objects.filter(sale__in=[row["id"] for row in rows]).update(version=F("version") + 1)
    Stock.objects.filter(sale__in=extended_ids, sealed=True).update(sealed=False)


def get_unit_changes(before: Row, after: Row) -> dict[str, int]:
    """Return the change in units by variant name, or one zero change if there is none."""
    changes = Counter(get_units_by_name(after))
    changes.subtract(get_units_by_name(before))
    return {name: change for name, change in changes.items() if change} or {"": 0}


def format_edit_note(note: str, stored: Row, changes: Row) -> str:
    lines = [
        f"{name}: {format_value(stored[name])} → {format_value(value)}" for name, value in changes.items()
    ]
    return "\n".join([note, *lines]).strip()


def format_value(value: object) -> str:
    return format_variants(value) or "-" if isinstance(value, tuple) else str(value)


def format_variants(variants: Sequence[VariantValues]) -> str:
    return ", ".join(f"{name}{sku and f' ({sku})'} × {units}" for name, sku, units in variants)
