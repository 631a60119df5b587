"""A counter in Redis, then a queue

A Lua script decrements a counter in Redis, the order is confirmed, and a Celery worker stores it later.
Responses are fast and, while nothing fails, the database ends up exact.
"""

from loadtest.harness.servers import run_redis
from loadtest.lab.order_queue import enqueue_order, run_worker
from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Counts, Scenario, ScenarioRun
from loadtest.lab.trace import get_redis
from orders.outcomes import Outcome, Rejection

DECREMENT_SCRIPT = """
if tonumber(redis.call('GET', KEYS[1])) == 0 then return -1 end
return redis.call('DECR', KEYS[1])
"""


def buy_unit(purchase: Purchase) -> Outcome:
    purchase.simulate_work()
    available = purchase.redis.eval(DECREMENT_SCRIPT, 1, "units")
    if available < 0:
        return Rejection.SOLD_OUT
    enqueue_order(purchase)
    purchase.record_event("is confirmed, leaving", available)
    return purchase.build_receipt()


def run_with_worker(run: ScenarioRun) -> Counts:
    with run_redis() as redis:
        get_redis(redis.url).set("units", run.size.units)
        with run_worker(run, redis.url), run.start_load(redis.url):
            pass
    return run.collect_counts()


scenario = Scenario(__doc__, buy_unit, EXACT, run_with_worker, chart=ONE_PRODUCT_CHART)
