"""The data that all benchmarks share: test buyers, and one large sale that holds the stored orders."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from django.db import connection
from django.db.models import Max

from inventory.models import MAX_UNITS_PER_BUYER, LedgerEntry, Product, Sale, Stock, Variant
from inventory.sales import VariantValues
from loadtest.bench.figure import BenchmarkError, Figure, Job
from loadtest.bench.history import store_history
from loadtest.bench.wrk import Load
from loadtest.harness.client import build_browser_headers, get_buyer_id
from loadtest.harness.factories import create_open_sale, create_sessions
from loadtest.harness.shop import Shop
from orders.models import Order, OutboxEmail, Payment
from orders.rehearsal import create_test_passes
from orders.reports.audit import audit_sales

# Enough that no buyer reaches the rate limits of 10 purchases and 5 passes per second.
BUYER_COUNT, SESSION_COUNT = 50_000, 5_000
ORDERS_PER_BUYER = 6
DEFAULT_UNITS = 100_000_000
LISTED_SALE_COUNT = 24

# Applied only to this process's connection, which inserts and deletes in bulk.
BULK_WRITE_SQL = {
    "postgresql": ["SET session_replication_role = replica", "SET lock_timeout = 0"],
    "sqlite": ["PRAGMA foreign_keys = OFF", "PRAGMA cache_size = -500000", "PRAGMA busy_timeout = 60000"],
}
# Keeps the cost of earlier writes out of the next benchmark.
CHECKPOINT_SQL = {"postgresql": ["VACUUM", "CHECKPOINT"], "sqlite": ["PRAGMA wal_checkpoint(TRUNCATE)"]}
ANALYZE_SQL = {"postgresql": ["ANALYZE"], "sqlite": []}  # The shop never runs ANALYZE on SQLite.
# Delete Stock first and Order second, so that an in-flight request cannot insert rows afterwards.
RESET_MODELS = (Stock, Order, Payment, OutboxEmail, LedgerEntry, Variant, Sale, Product)


class BenchContext:
    def __init__(self, job: Job, shop: Shop) -> None:
        self.job, self.shop, self.web = job, shop, shop.add_web_server(job.worker_count)
        shop.wait_for_urls()
        execute_statements(BULK_WRITE_SQL)
        self.sale = create_sale(rehearsal=True)
        owner_count = max(job.stored_orders // ORDERS_PER_BUYER, 1)
        passes = sorted(create_test_passes(self.sale, max(BUYER_COUNT, owner_count)), key=get_buyer_id)
        create_sessions(self.sale, passes[:SESSION_COUNT])
        Sale.objects.update(rehearsal=False)
        user_ids = range(get_buyer_id(passes[0]), get_buyer_id(passes[-1]) + 1)
        self.buyer_ids, self.owner_ids = user_ids[:BUYER_COUNT], user_ids[:owner_count]
        self.session_headers = {
            get_buyer_id(each): build_browser_headers(each) for each in passes[:SESSION_COUNT]
        }
        store_history(self.sale, job.stored_orders, self.owner_ids)
        for _ in range(LISTED_SALE_COUNT):
            create_sale()
        self._max_ids = {
            model: model.objects.aggregate(max_id=Max("pk"))["max_id"] or 0 for model in RESET_MODELS
        }
        execute_statements(ANALYZE_SQL, CHECKPOINT_SQL)

    def measure_load(self, load: Load) -> Figure:
        connections = min(load.connections, self.job.max_connections)
        return replace(load, connections=connections).measure_during(lambda: time.sleep(self.job.seconds))

    def audit_new_sales(self) -> None:
        if findings := audit_sales(Sale.objects.filter(pk__gt=self._max_ids[Sale])):
            raise BenchmarkError(f"The audit found: {findings[0]}")

    def delete_new_rows(self) -> None:
        """Delete the rows that a benchmark created, so that each starts with `job.stored_orders` orders."""
        with connection.cursor() as cursor:
            for model, max_id in self._max_ids.items():
                cursor.execute(
                    f"DELETE FROM {model._meta.db_table} WHERE {model._meta.pk.column} > %s", [max_id]
                )
        execute_statements(CHECKPOINT_SQL)


def create_sale(units: int | Sequence[VariantValues] = DEFAULT_UNITS, **fields: object) -> Sale:
    return create_open_sale(
        f"bench-{secrets.token_hex(4)}", units, limit_per_buyer=MAX_UNITS_PER_BUYER, **fields
    )


def execute_statements(*groups: dict[str, list[str]]) -> None:
    with connection.cursor() as cursor:
        for statements_by_vendor in groups:
            for statement in statements_by_vendor[connection.vendor]:
                cursor.execute(statement)
