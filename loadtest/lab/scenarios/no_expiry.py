"""SETNX, then EXPIRE

The lock moves to Redis, where both servers see it, but acquiring it and setting its expiry are two commands.
The first holder is killed between them, so its lock never expires and the sale stalls with stock left.
"""

import signal

from django.conf import settings

from loadtest.lab.purchase import LEASE_SECONDS, Purchase, retry_acquire
from loadtest.lab.scenario import Counts, Expectation, Scenario, ScenarioRun
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier, get_redis
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    redis, name = purchase.redis, purchase.lock_name
    retry_acquire(lambda: redis.setnx(name, 1), max_attempts=3)
    purchase.record_event("sets the lock")
    redis.expire(name, LEASE_SECONDS)
    try:
        return sell_unit(purchase)
    finally:
        redis.delete(name)


def kill_holder(run: ScenarioRun) -> Counts:
    # The buyers retry for two leases, so they would acquire a lock that did expire.
    with run.start_load(retry_for=2 * LEASE_SECONDS):
        run.signal_server(run.wait_for_event("blocks #1"), signal.SIGKILL)
        run.record_event("kills the server")
    ttl = get_redis(settings.REDIS_URL).ttl(f"product:{run.sales[0].product_id}")
    run.record_event("reads a TTL of", ttl)  # TTL returns -1 for a key without an expiry.
    return run.collect_counts()


scenario = Scenario(
    __doc__,
    buy_unit,
    Expectation("stalls", lambda counts: counts.sold == 0 and counts.events[-1].value == -1),
    kill_holder,
    barriers=[Barrier("sets the lock #1", until="kills the server #1")],
    highlighted_events=["reads a TTL of"],
    baseline="process-lock",
)
