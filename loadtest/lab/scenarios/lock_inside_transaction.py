"""The lock is released before the commit

The transaction encloses the lock, as it does when a `@Transactional` or `@atomic` function acquires one. The
next holder reads the stock before the previous write is committed, so both sell the same unit. Acquire the
lock first, and open the transaction inside it.
"""

from django.db import transaction

from loadtest.lab.purchase import LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import OVERSELLS, Scenario
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    with transaction.atomic():
        with purchase.locks.hold(purchase.lock_name, wait=LOCK_TIMEOUT_SECONDS):
            outcome = sell_unit(purchase)
        purchase.record_event("has released")
    purchase.record_event("commits")
    return outcome


scenario = Scenario(
    __doc__,
    buy_unit,
    OVERSELLS,
    barriers=[Barrier("has released #1", until="reads #2")],
    highlighted_events=["has released #1"],
    needs_postgresql=True,  # SQLite runs one write transaction at a time, which hides the race.
)
