"""Renew the lease during the work

From here on the lock comes from the `locks` package, whose watchdog thread renews the lease while the block
runs, as Redisson's does. The first buyer's work lasts two leases, and no other buyer acquires the lock.
"""

from loadtest.lab.purchase import LEASE_SECONDS, LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import EXACT, Scenario
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    with purchase.locks.hold(purchase.lock_name, lease=LEASE_SECONDS, wait=LOCK_TIMEOUT_SECONDS, renew=True):
        return sell_unit(purchase)


scenario = Scenario(
    __doc__,
    buy_unit,
    EXACT,
    barriers=[Barrier("reads #1", until="reads #2", timeout_seconds=2 * LEASE_SECONDS)],
)
