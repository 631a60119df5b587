"""The state of a running drill, which each fault receives."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil
from django.db import connection, transaction
from django.db.models import CharField, Value
from django.db.models.functions import Cast, Concat
from msgspec import Struct

from inventory.models import LedgerEntry, Sale
from loadtest.drills.deployment import Deployment
from loadtest.harness.client import get_buyer_id
from loadtest.harness.factories import create_open_sale, create_sessions
from loadtest.harness.locust_process import LocustRun
from loadtest.harness.responses import ResponseLog
from locks import Holder
from orders.admission.passes import issue_passes
from orders.models import Order
from orders.rehearsal import create_test_passes, get_rehearsal_buyers
from seckill.ops.processes import LaunchError, wait_until

BLOCKED_AFTER_SECONDS = 0.2
STOCK_WRITE_LOCKS = (
    "SELECT FROM pg_locks WHERE relation = 'inventory_stock'::regclass AND mode = 'RowExclusiveLock'"
)


class DrillResult(Struct, kw_only=True):
    drill: str
    passed: bool = False
    faults: list[str] = []
    stopped_seconds: float | None = None  # The longest gap between orders, from the start of the fault.
    recovery_seconds: float | None = None  # The longest gap between orders, from the end of the fault.
    slowest_answer_seconds: float | None = None
    units: int = 0
    orders: int = 0
    refunds: int = 0
    statuses: dict[int, int] = {}  # Request counts by HTTP status; 0 is a connection error.
    figures: dict[str, object] = {}
    problems: list[str] = []
    seconds: float = 0


@dataclass
class DrillContext:
    deployment: Deployment
    sale: Sale
    load: LocustRun
    result: DrillResult
    flood_logs: dict[Sale, ResponseLog] = field(default_factory=dict)

    def wait_for_orders(self, count: int, since: float) -> None:
        def has_enough_orders(log: ResponseLog) -> bool:
            return sum(each.status == 201 and each.received_at > since for each in log.responses) >= count

        self.load.wait_until(has_enough_orders, f"{count} more orders", timeout_seconds=30)

    def get_lock_holder(self) -> Holder | None:
        name = f"product:{self.sale.product_id}"
        return next((holder for holder in self.deployment.locks.holders() if holder.name == name), None)

    @contextmanager
    def block_lock_holder(self, *, in_transaction: bool = False) -> Iterator[psutil.Process]:
        """Yield a web worker that holds the product lock, blocked on a table lock until the block exits.

        It has read the stock but not the orders or, if `in_transaction`, updated the stock but not committed.
        """
        model = LedgerEntry if in_transaction else Order
        for _ in range(50):
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("SET LOCAL lock_timeout = 0")  # The shop's timeouts would end this table lock.
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                cursor.execute(f"LOCK TABLE {model._meta.db_table}")
                worker = self._find_blocked_web_worker()
                cursor.execute(STOCK_WRITE_LOCKS)
                if worker and bool(cursor.rowcount) == in_transaction:
                    yield worker
                    return
            self.wait_for_orders(1, since=time.time())
        raise LaunchError("No web worker blocked while holding the product lock, in 50 attempts")

    def _find_blocked_web_worker(self) -> psutil.Process | None:
        first_seen_at: dict[str, float] = {}

        def is_blocked() -> bool:
            holder, now = self.get_lock_holder(), time.monotonic()
            return (
                holder is not None
                and now - first_seen_at.setdefault(holder.process, now) > BLOCKED_AFTER_SECONDS
            )

        with suppress(LaunchError):
            wait_until(is_blocked, "a lock holder", timeout_seconds=2)
            workers = {
                str(each.pid): each for web in self.deployment.web_servers for each in web.list_processes()
            }
            return (
                workers.get(holder.process.rpartition(":")[2]) if (holder := self.get_lock_holder()) else None
            )
        return None


def create_sale_with_buyers(units: int, buyer_count: int, **fields: object) -> tuple[Sale, list[str]]:
    """Return a new rehearsal sale, and a pass for each of its signed-in buyers."""
    sale = create_open_sale(f"drill-{secrets.token_hex(4)}", units, rehearsal=True, **fields)
    buyer_ids = list(map(get_buyer_id, create_test_passes(sale, buyer_count)))
    # Test buyers have no e-mail address, and setting one revokes their passes, so issue new ones afterwards.
    get_rehearsal_buyers(sale).update(email=Concat(Cast("pk", CharField()), Value("@example.com")))
    passes = issue_passes(sale.pk, buyer_ids)
    create_sessions(sale, passes)
    return sale, passes
