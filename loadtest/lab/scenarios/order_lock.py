"""A lock for each order number

A lock on the order number serializes the two requests. The second finds the order that the first created,
and the buyer gets the same order in both responses.
"""

from loadtest.lab.purchase import LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import EXACT, Scenario
from loadtest.lab.scenarios.no_order_lock import place_order_once, send_duplicate_requests
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    with purchase.locks.hold(f"order:{purchase.attempt.number}", wait=LOCK_TIMEOUT_SECONDS):
        return place_order_once(purchase)


scenario = Scenario(
    __doc__,
    buy_unit,
    EXACT,
    send_duplicate_requests,
    barriers=[Barrier("finds no order #1", "finds no order #2", timeout_seconds=0.3)],
)
