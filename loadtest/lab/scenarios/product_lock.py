"""A lock for each product

Only purchases of the same product conflict, so only they need to share a lock. The same sale now runs up to
eight purchases concurrently.
"""

from dataclasses import replace

from loadtest.lab.purchase import LEASE_SECONDS, LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import Expectation
from loadtest.lab.scenarios import global_lock
from loadtest.lab.scenarios.global_lock import get_max_concurrency
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    with purchase.locks.hold(f"product:{purchase.sale.product_id}", wait=LOCK_TIMEOUT_SECONDS):
        return sell_unit(purchase)


scenario = replace(
    global_lock.scenario,
    description=__doc__,
    strategy=buy_unit,
    expectation=Expectation(
        "exact", lambda counts: counts.is_exact and get_max_concurrency(counts) > 1, True
    ),
    barriers=[Barrier("reads #1", until="reads #2", timeout_seconds=LEASE_SECONDS)],
    baseline="global-lock",
)
