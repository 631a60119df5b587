"""The product lock, and the stock updates that run under it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import chain
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.models import MAX_UNITS, LedgerEntry, LedgerReason, Product, Sale, Stock, Variant
from locks import LockLost
from locks.django.manager import shared_manager

# A crashed holder blocks the sale for one lease. A short lease is safe, because Stock.version
# rejects the write of a holder whose lease has expired.
LOCK_LEASE_SECONDS = 4
LOCK_TIMEOUT_SECONDS = 5
MAX_LOCK_HOLD_SECONDS = 10

# Plain SQL, because the ORM would spend more time under the lock than the database does.
UPDATE_STOCK = """
    UPDATE inventory_stock
    SET available = available + %s, units = units + %s, sold = sold + %s, revenue_cents = revenue_cents + %s,
        paused = COALESCE(%s, paused), sealed = COALESCE(%s, sealed), version = version + 1
    WHERE sale_id = %s AND version = COALESCE(%s, version)
"""
# `{changes}` is a list of (variant name, change) rows. Both databases name them column1 and column2.
UPDATE_VARIANTS = """
    UPDATE inventory_variant
    SET available = available + column2, units = units + column2 * %s, sold = sold - column2 * %s
    FROM (VALUES {changes}) AS changes WHERE sale_id = %s AND name = column1
"""
INSERT_LEDGER_ENTRIES = """
    INSERT INTO inventory_ledgerentry (sale_id, at, reason, "by", note, key, variant, change)
    SELECT %s, %s, %s, %s, %s, %s, column1, column2 FROM (VALUES {changes}) AS changes
"""


class StockVersionConflict(Exception):
    """The stock changed after it was read, for example because the reader's lease expired."""


def get_product_lock_name(product_id: int) -> str:
    return f"product:{product_id}"


def get_lock_labels(lock_names: set[str]) -> dict[str, str]:
    """SECKILL_LOCK_LABELER: map each product lock in `lock_names` to its product's name and SKU."""
    product_ids = [match[1] for name in lock_names if (match := re.fullmatch(r"product:([0-9]{1,18})", name))]
    products = Product.objects.filter(pk__in=product_ids).values_list("pk", "name", "sku")
    return {get_product_lock_name(pk): f"{name} ({sku})" for pk, name, sku in products}


@contextmanager
def acquire_product_lock(product_id: int) -> Iterator[None]:
    """Hold the product's distributed lock. Open the transaction inside this block."""
    if connection.in_atomic_block:
        raise RuntimeError("Take the product lock before atomic(), or it is released before the commit")
    hold = shared_manager().hold(
        get_product_lock_name(product_id),
        lease=LOCK_LEASE_SECONDS,
        wait=LOCK_TIMEOUT_SECONDS,
        longest_hold=MAX_LOCK_HOLD_SECONDS,
    )
    # Suppress LockLost: the database has either committed the block's writes or raised its own error.
    with suppress(LockLost), hold:
        yield


def update_stock(
    sale: Sale,
    reason: LedgerReason,
    changes: Mapping[str, int] | None = None,
    *,
    if_version: int | None = None,
    by: str = "",
    note: str = "",
    key: UUID | None = None,
    is_sold: bool = False,
    revenue_cents: int = 0,
    paused: bool | None = None,
    sealed: bool | None = None,
) -> None:
    """Add `changes`, by variant name, to `available`; increment the version; append to the ledger.

    A restock changes `units` too. With `is_sold`, the units come from or go to `sold` instead of pending
    orders. `paused` and `sealed` are set unless None. Call it under the product lock, in a transaction.
    Raises StockVersionConflict if `if_version` is given and differs from the stored version.
    """
    changes = changes or {"": 0}
    total, is_restock = sum(changes.values()), reason == LedgerReason.RESTOCKED
    rows, cells = ", ".join(["(%s, %s)"] * len(changes)), list[str | int](chain(*changes.items()))
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    with connection.cursor() as cursor:
        counts = total, total * is_restock, -total * is_sold, revenue_cents
        cursor.execute(UPDATE_STOCK, [*counts, paused, sealed, sale.pk, if_version])
        if not cursor.rowcount:
            raise StockVersionConflict(sale.pk)
        cursor.execute(UPDATE_VARIANTS.format(changes=rows), [int(is_restock), int(is_sold), *cells, sale.pk])
        entry = sale.pk, now, reason.value, by, note, key and key.hex
        cursor.execute(INSERT_LEDGER_ENTRIES.format(changes=rows), [*entry, *cells])


def invalidate_snapshots() -> None:
    """Increment the version of each sale that may be selling, so that purchases in progress read again."""
    now, margin = timezone.now(), timedelta(minutes=1)
    sales = Sale.objects.filter(opens_at__lt=now + margin, closes_at__gt=now - margin)
    Stock.objects.filter(sale__in=sales).update(version=F("version") + 1)


def record_sold_units(sale_id: int, variant: str, units: int, cents: int) -> None:
    """Count held `units` as sold. `available` does not change, so this needs no product lock."""
    Stock.objects.filter(sale=sale_id).update(
        sold=F("sold") + units, revenue_cents=F("revenue_cents") + cents
    )
    Variant.objects.filter(sale=sale_id, name=variant).update(sold=F("sold") + units)


def restock(
    sale: Sale, change: int, *, note: str, variant: str = "", by: str = "", key: UUID | None = None
) -> bool:
    """Add `change` units (negative to withdraw). Return False, and write nothing, if `key` was used."""
    if not change or not note.strip():
        raise ValidationError(_("Give a number of units other than zero, and a reason."))
    with acquire_product_lock(sale.product_id), transaction.atomic():
        stock = Stock.objects.select_for_update().get(sale=sale)
        available = dict(Variant.objects.filter(sale=sale).values_list("name", "available"))
        if key and LedgerEntry.objects.filter(key=key).exists():
            return False
        if variant not in available and "" in available:
            raise ValidationError(_("This sale has no variants."))
        if variant not in available:
            raise ValidationError(_("Choose one of the sale's variants: %s.") % ", ".join(available))
        if available[variant] + change < 0:
            raise ValidationError(
                _("Only available units can be withdrawn; there are %d.") % available[variant]
            )
        if stock.units + change > MAX_UNITS:
            raise ValidationError(_("A sale can have at most %d units.") % MAX_UNITS)
        update_stock(sale, LedgerReason.RESTOCKED, {variant: change}, by=by, note=note, key=key)
    return True


def set_paused(sale: Sale, paused: bool, *, by: str = "", note: str = "") -> None:
    with acquire_product_lock(sale.product_id), transaction.atomic():
        if Stock.objects.select_for_update().get(sale=sale).paused != paused:
            reason = LedgerReason.PAUSED if paused else LedgerReason.RESUMED
            update_stock(sale, reason, by=by, note=note, paused=paused)
