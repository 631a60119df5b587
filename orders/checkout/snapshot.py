"""Step 1 of a purchase: read everything that a batch's outcomes depend on, in three queries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from django.utils import timezone
from msgspec.json import encode

from inventory.models import Sale, SaleState, Stock
from inventory.sql import fetch_rows
from orders.nonces import get_nonces
from orders.outcomes import PurchaseAttempt, Receipt

SALE_COLUMNS = ("currency", "limit_per_buyer", "pay_within_seconds", "published", "rehearsal")
STOCK_COLUMNS = ("units", "available", "sold", "paused", "sealed", "version")
SELECT_STOCK = f"""
    SELECT variant.name, variant.available, product.sku, price, opens_at, closes_at,
        {", ".join(SALE_COLUMNS)}, stock.{", stock.".join(STOCK_COLUMNS)}
    FROM inventory_stock AS stock
    JOIN inventory_sale AS sale ON sale.id = stock.sale_id
    JOIN inventory_product AS product ON product.id = sale.product_id
    JOIN inventory_variant AS variant ON variant.sale_id = sale.id WHERE sale.id = %s
"""
# "+ 0" excludes the index on sale_id. The planner's statistics predate the sale, so it would choose
# that index and read all of the sale's orders for every batch.
SELECT_ORDERS = """
    SELECT number, buyer_id, quantity, status, pay_by, variant FROM orders_order
    WHERE buyer_id {in_ids} AND sale_id + 0 = %s ORDER BY placed_at, id
"""


@dataclass(frozen=True)
class Snapshot:
    stock: Stock
    sku: str
    available_by_variant: dict[str, int]
    orders: list[Receipt]  # The earlier orders of the batch's buyers in this sale.
    unauthorized_attempts: set[PurchaseAttempt]  # The pass is revoked, or the account is inactive or deleted.
    now: datetime


def read_snapshot(sale: Sale, attempts: Sequence[PurchaseAttempt]) -> Snapshot:
    # Read the stock row before the orders. In the opposite order, a retry can miss its own committed
    # order, read available == 0, and return sold_out for a purchase that succeeded.
    (stock, sku, available_by_variant), now = read_stock(sale.pk), timezone.now()
    buyer_ids = {attempt.buyer_id for attempt in attempts}
    orders = read_orders(sale.pk, buyer_ids)
    if stock.get_state(now) in (SaleState.ALL_HELD, SaleState.SOLD_OUT):
        # sold_out is public information, so only the buyers who could receive an order are authorized.
        buyer_ids = {order.buyer_id for order in orders}
    nonces = get_nonces(buyer_ids) if buyer_ids else {}
    unauthorized_attempts = {
        attempt
        for attempt in attempts
        if attempt.buyer_id in buyer_ids
        and (attempt.buyer_id not in nonces or attempt.nonce not in (None, nonces[attempt.buyer_id]))
    }
    return Snapshot(stock, sku, available_by_variant, orders, unauthorized_attempts, now)


def read_stock(sale_id: int) -> tuple[Stock, str, dict[str, int]]:
    """Return the stock row with its sale, the product's SKU, and the available units by variant name."""
    if not (rows := fetch_rows(SELECT_STOCK, sale_id)):
        raise Stock.DoesNotExist
    sku, price, opens_at, closes_at, *values = rows[0][2:]
    sale = Sale(id=sale_id, price=Decimal(str(price)), **dict(zip(SALE_COLUMNS, values, strict=False)))
    sale.opens_at, sale.closes_at = opens_at.replace(tzinfo=UTC), closes_at.replace(tzinfo=UTC)
    stock = Stock(sale=sale, **dict(zip(STOCK_COLUMNS, values[len(SALE_COLUMNS) :], strict=True)))
    return stock, sku, {name: available for name, available, *_ in rows}


def read_orders(sale_id: int, buyer_ids: Collection[int]) -> list[Receipt]:
    rows = fetch_rows(SELECT_ORDERS, encode(buyer_ids).decode(), sale_id)
    return [
        Receipt(number, buyer_id, quantity, status, pay_by.replace(tzinfo=UTC), variant=variant)
        for number, buyer_id, quantity, status, pay_by, variant in rows
    ]
