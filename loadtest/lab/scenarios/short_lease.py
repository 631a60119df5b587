"""The work outlasts the lease

One SET now acquires the lock and sets its expiry, so a crashed holder cannot stall the sale. But Redis cannot
distinguish a crashed holder from a slow one: the lease expires during the purchase, and a second buyer
acquires the lock.
"""

from loadtest.lab.purchase import LEASE_SECONDS, Purchase, retry_acquire
from loadtest.lab.scenario import OVERSELLS, Scenario
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    redis, name = purchase.redis, purchase.lock_name
    retry_acquire(lambda: redis.set(name, 1, nx=True, ex=LEASE_SECONDS))
    try:
        return sell_unit(purchase)
    finally:
        purchase.record_event("deletes the lock")
        redis.delete(name)


scenario = Scenario(
    __doc__, buy_unit, OVERSELLS, barriers=[Barrier("reads #1", until="reads #2")], baseline="no-expiry"
)
