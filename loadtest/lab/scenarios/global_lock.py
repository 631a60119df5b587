"""One lock for the whole shop

Eight products are on sale, and each purchase does at least 20 ms of work under a single lock. The result is
exact, but a buyer of one product waits for the buyers of all the others.
"""

from dataclasses import replace
from itertools import accumulate

from django.utils.translation import gettext_noop

from loadtest.lab.purchase import LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import EIGHT_PRODUCTS_CHART, Counts, Expectation, Scenario, ScenarioRun
from loadtest.lab.scenarios.no_lock import sell_unit
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    with purchase.locks.hold("shop", wait=LOCK_TIMEOUT_SECONDS):
        return sell_unit(purchase)


def get_max_concurrency(counts: Counts) -> int:
    deltas = [{"reads": 1, "writes": -1}.get(event.kind, 0) for event in counts.events]
    return max(accumulate(deltas), default=0)


def measure_concurrency(run: ScenarioRun) -> Counts:
    counts = run.send_load()
    return replace(counts, extra={gettext_noop("at work at once, at most"): get_max_concurrency(counts)})


scenario = Scenario(
    __doc__,
    buy_unit,
    Expectation("exact", lambda counts: counts.is_exact and get_max_concurrency(counts) == 1, True),
    measure_concurrency,
    chart=EIGHT_PRODUCTS_CHART,
    product_count=8,
    min_units=8,
    min_delay_seconds=0.02,
)
