"""Every benchmark, in the order in which they run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from loadtest.bench import buying, journey, locking, operating, textbook
from loadtest.bench.context import BenchContext
from loadtest.bench.figure import Figure

STRATEGIES = ("redis_lock", "row_lock", "conditional_update", "lua_queue")
READ_GROUP = "Requests per second, beside an empty Django view"
SOLD_OUT_GROUP = "Sold-out responses per second, 1,000 connections"
STATUS_PATH, SALE_PAGE_PATH = "/api/sales/{slug}", "/sales/{slug}/"


class Benchmark(NamedTuple):
    measure: Callable[[BenchContext], Figure | list[Figure]]
    unit: str = "requests"
    group: str = ""  # A benchmark is compared with the fastest baseline of its group.
    is_baseline: bool = False


def build_order_benchmarks(connections: int) -> dict[str, Benchmark]:
    group = f"Committed orders per second, {connections:,} connection{'s' * (connections > 1)}"
    baselines = {
        f"textbook-{strategy.replace('_', '-')}-{connections}": Benchmark(
            partial(textbook.measure_orders, strategy=strategy, connections=connections),
            "orders",
            group,
            True,
        )
        for strategy in STRATEGIES
    }
    checkout = Benchmark(partial(buying.measure_orders, connections=connections), "orders", group)
    return {f"orders-{connections}": checkout, **baselines}


BENCHMARKS = {
    **build_order_benchmarks(1),
    **build_order_benchmarks(100),
    **build_order_benchmarks(1000),
    "orders-12-variants": Benchmark(
        partial(buying.measure_variant_orders, connections=1000, variant_count=12), "orders"
    ),
    "orders-100-products": Benchmark(
        partial(buying.measure_orders, connections=1000, product_count=100), "orders"
    ),
    "sold-out": Benchmark(buying.measure_sold_out, group=SOLD_OUT_GROUP),
    "textbook-lua-queue-sold-out": Benchmark(
        partial(textbook.measure_sold_out, strategy="lua_queue"), group=SOLD_OUT_GROUP, is_baseline=True
    ),
    "repeats": Benchmark(buying.measure_repeats),
    "status": Benchmark(partial(buying.measure_public_page, path=STATUS_PATH), group=READ_GROUP),
    "status-nginx": Benchmark(
        partial(buying.measure_public_page, path=STATUS_PATH, nginx=True), group=READ_GROUP
    ),
    "sale-page-nginx": Benchmark(
        partial(buying.measure_public_page, path=SALE_PAGE_PATH, nginx=True), group=READ_GROUP
    ),
    "pass": Benchmark(buying.measure_passes, group=READ_GROUP),
    "empty-view": Benchmark(textbook.measure_empty_view, group=READ_GROUP, is_baseline=True),
    "sale-page": Benchmark(partial(buying.measure_public_page, path=SALE_PAGE_PATH)),
    "sale-list": Benchmark(partial(buying.measure_public_page, path="/")),
    "room-poll": Benchmark(buying.measure_room_polls),
    "my-orders": Benchmark(partial(buying.measure_private_page, path="/orders/")),
    "order-page": Benchmark(partial(buying.measure_private_page, path="/orders/{number}/")),
    "payment-callback": Benchmark(buying.measure_payment_callbacks, "payments"),
    "journey": Benchmark(journey.measure_journeys, "journeys"),
    "expiry": Benchmark(operating.measure_expiry, "orders"),
    "audit": Benchmark(operating.measure_audit, "orders"),
    "export": Benchmark(operating.measure_export, "orders"),
    "import": Benchmark(operating.measure_import, "rows"),
    "admin-sales": Benchmark(partial(operating.measure_admin_page, path="inventory/sale/")),
    "admin-orders": Benchmark(partial(operating.measure_admin_page, path="orders/order/")),
    "admin-filter": Benchmark(partial(operating.measure_admin_page, path="orders/order/?status=cancelled")),
    "admin-search": Benchmark(
        partial(operating.measure_admin_page, path="orders/order/?q=nobody@example.com")
    ),
    "admin-payments": Benchmark(partial(operating.measure_admin_page, path="orders/payment/")),
    "admin-live": Benchmark(partial(operating.measure_admin_page, path="inventory/sale/{sale}/live/")),
    "start-command": Benchmark(operating.measure_command_startup, "starts"),
    "start-up": Benchmark(operating.measure_shop_startup, "starts"),
    **{
        f"lock-{name}": Benchmark(
            partial(locking.measure_blocking_lock, launch=launch, name=f"lock-{name}"), "turns"
        )
        for name, launch in locking.BACKENDS.items()
    },
    "lock-asyncio": Benchmark(locking.measure_asyncio_locks, "turns"),
}


def should_run(name: str, database: str, *, first_database: bool, smallest: bool) -> bool:
    """Baselines run only on each database's smallest shop. Lock benchmarks use no database and run once."""
    if name.startswith("lock-"):
        return first_database and smallest
    if name.startswith("textbook-row-lock") and database == "sqlite":  # SQLite ignores FOR UPDATE.
        return False
    return smallest or not BENCHMARKS[name].is_baseline
