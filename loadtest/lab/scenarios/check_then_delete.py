"""Check the token, then act

The lock now stores an owner token, which is checked before a renewal and before the release. The check and
the action are two commands, and twice the lease expires between them: one buyer renews another's lock and
writes, then one deletes another's lock.
"""

from loadtest.lab.purchase import LEASE_SECONDS, Purchase, retry_acquire
from loadtest.lab.scenario import Counts, Expectation, Scenario
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome, Rejection


def buy_unit(purchase: Purchase) -> Outcome:
    redis, name = purchase.redis, purchase.lock_name
    retry_acquire(lambda: redis.set(name, purchase.token, nx=True, ex=LEASE_SECONDS))
    try:
        if not owns_lock(purchase):
            return Rejection.BUSY
        redis.expire(name, LEASE_SECONDS)  # Restart the lease before the purchase.
        purchase.record_event("renews")
        return sell_unit(purchase)
    finally:
        if owns_lock(purchase):
            purchase.record_event("deletes the lock")
            redis.delete(name)


def owns_lock(purchase: Purchase) -> bool:
    if is_owner := purchase.redis.get(purchase.lock_name) == purchase.token:
        purchase.record_event("matches its token")
    return is_owner


def did_both_races_oversell(counts: Counts) -> bool:
    reads = [event.value for event in counts.events if event.kind == "reads"]
    return counts.oversold >= 2 and reads[0] == reads[1] and reads[2] == reads[3]


scenario = Scenario(
    __doc__,
    buy_unit,
    Expectation("oversells", did_both_races_oversell),
    barriers=[
        Barrier("matches its token #1", until="reads #1"),  # A, before EXPIRE.
        Barrier("reads #1", until="writes #1", timeout_seconds=0.8 * LEASE_SECONDS),  # B.
        Barrier("matches its token #3", until="reads #3"),  # B, before DEL.
        Barrier("reads #3", until="reads #4", timeout_seconds=0.8 * LEASE_SECONDS),  # C.
    ],
    highlighted_events=["renews #2", "deletes the lock #1"],
    baseline="short-lease",
    min_units=2,
)
