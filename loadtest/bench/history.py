"""Inserts millions of orders with a few SQL statements, in a state that passes `audit`."""

from django.db import connection, transaction
from django.utils import timezone

from inventory.models import LedgerReason, Sale
from inventory.stock import record_sold_units, update_stock
from orders.models import OrderStatus, PaymentState

RANDOM_HEX = {"postgresql": "md5(random()::text)", "sqlite": "lower(hex(randomblob(16)))"}
RANDOM_UUID = {**RANDOM_HEX, "postgresql": "gen_random_uuid()"}
INSERT_ORDERS = """
    INSERT INTO orders_order (number, sale_id, buyer_id, quantity, unit_price, currency,
        status, placed_at, pay_by, paid_at, ended_at, units_returned)
    WITH RECURSIVE counter (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter WHERE n + 1 < %(count)s)
    SELECT {random}, %(sale)s, %(first_buyer)s + n %% %(buyers)s, 1, %(price)s, 'USD',
        %(status)s, %(now)s, %(now)s, %(paid_at)s, %(ended_at)s, %(returned)s
    FROM counter
"""
INSERT_PAYMENTS = """
    INSERT INTO orders_payment (key, order_id, provider, reference, amount, currency,
        state, started_at, received_at, refund_cause, follow_ups, last_error)
    SELECT {random}, id, 'demo', 'demo-' || id, unit_price, currency, %s, placed_at, paid_at, '', 0, ''
    FROM orders_order WHERE sale_id = %s AND status = %s
"""


def store_history(sale: Sale, count: int, buyers: range) -> None:
    """Store `count` orders: half paid and half expired."""
    paid, expired = count - count // 2, count // 2
    with transaction.atomic():
        store_orders(sale, paid, buyers, OrderStatus.PAID)
        store_orders(sale, expired, buyers, OrderStatus.EXPIRED)
        store_payments(sale, OrderStatus.PAID, PaymentState.COUNTED)
        update_stock(sale, LedgerReason.EXPIRED, {"": expired})
        record_sold_units(sale.pk, "", paid, int(paid * sale.price * 100))


def store_orders(sale: Sale, count: int, buyers: range, status: OrderStatus = OrderStatus.PENDING) -> None:
    """Store `count` one-unit orders, due now, assigned to `buyers` round-robin, and decrement the stock."""
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    values = {
        **{"count": count, "sale": sale.pk, "price": sale.price, "status": status.value, "now": now},
        **{"first_buyer": buyers.start, "buyers": len(buyers), "returned": status == OrderStatus.EXPIRED},
        "paid_at": now if status == OrderStatus.PAID else None,
        "ended_at": now if status == OrderStatus.EXPIRED else None,
    }
    with connection.cursor() as cursor:
        cursor.execute(INSERT_ORDERS.format(random=RANDOM_HEX[connection.vendor]), values)
    update_stock(sale, LedgerReason.ORDERED, {"": -count})


def store_payments(sale: Sale, status: OrderStatus, state: PaymentState) -> None:
    """Store one payment in `state` for each order of `sale` in `status`."""
    with connection.cursor() as cursor:
        query = INSERT_PAYMENTS.format(random=RANDOM_UUID[connection.vendor])
        cursor.execute(query, [state.value, sale.pk, status.value])
