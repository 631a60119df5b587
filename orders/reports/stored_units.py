"""Compares each sale's stock counter with the units in its stored orders, at a bounded cost per request.

A lost update leaves a plausible counter, so only the order rows reveal it. A sale with at most
`MAX_ORDERS_PER_REQUEST` orders is summed on each request. A larger one uses the worker's latest sum.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.core.cache import cache
from django.db import connection
from django.utils import timezone

from inventory.models import Sale

MAX_ORDERS_PER_REQUEST = 500
CACHE_TIMEOUT = timedelta(days=1)

# One statement reads the counter and the orders, so both come from the same snapshot.
# With `sale_id = ...`, PostgreSQL scans all orders if one sale has most of them. With BETWEEN, only
# the index `orders_of_a_sale` provides the ordering.
SELECT_COUNTS = """
    SELECT sale_id, units, units - available, (
        SELECT CASE WHEN COUNT(*) <= %s
            THEN COALESCE(SUM(CASE WHEN units_returned THEN 0 ELSE quantity END), 0) END
        FROM (
            SELECT quantity, units_returned FROM orders_order
            WHERE sale_id BETWEEN stock.sale_id AND stock.sale_id ORDER BY sale_id, id LIMIT %s
        ) AS first_orders
    )
    FROM inventory_stock AS stock WHERE sale_id IN ({placeholders})
"""


@dataclass(frozen=True)
class UnitCount:
    units: int
    counter_units: int  # Held or sold, according to the stock row.
    order_units: int  # In orders that have not returned their units.
    counted_at: datetime | None = None  # Set if the count comes from the cache.

    @property
    def difference(self) -> int:
        return self.order_units - self.counter_units

    @property
    def oversold_units(self) -> int:
        return max(0, self.order_units - self.units)


def get_unit_counts(sale_ids: list[int]) -> dict[int, UnitCount]:
    """Return a count for each sale, except a large one that the worker has not counted yet."""
    counts = count_units(sale_ids, MAX_ORDERS_PER_REQUEST)
    return counts | get_cached_counts(set(sale_ids) - set(counts))


def refresh_cached_counts() -> None:
    """Recount the sales that are open or closed less than `CACHE_TIMEOUT` ago, and any uncached sale."""
    now = timezone.now()
    closing_times = dict(Sale.objects.filter(opens_at__lte=now).values_list("pk", "closes_at"))
    cached_counts = get_cached_counts(closing_times)
    for sale_id, closes_at in closing_times.items():
        if sale_id in cached_counts and closes_at < now - CACHE_TIMEOUT:
            continue
        if count := count_units([sale_id], max_orders=2**62).get(sale_id):
            values = (count.units, count.counter_units, count.order_units, timezone.now())
            cache.set(f"unit-count:{sale_id}", values, CACHE_TIMEOUT.total_seconds())


def count_units(sale_ids: list[int], max_orders: int) -> dict[int, UnitCount]:
    """Omit each sale that has more than `max_orders` orders."""
    if not sale_ids:
        return {}
    query = SELECT_COUNTS.format(placeholders=", ".join(["%s"] * len(sale_ids)))
    with connection.cursor() as cursor:
        cursor.execute(query, [max_orders, max_orders + 1, *sale_ids])
        return {sale_id: UnitCount(*values) for sale_id, *values in cursor if values[-1] is not None}


def get_cached_counts(sale_ids: Iterable[int]) -> dict[int, UnitCount]:
    ids_by_key = {f"unit-count:{sale_id}": sale_id for sale_id in sale_ids}
    return {ids_by_key[key]: UnitCount(*values) for key, values in cache.get_many(ids_by_key).items()}
