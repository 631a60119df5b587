"""The textbook Redis lock

`SET NX EX 10` with an owner token, three attempts 0.1 s apart, and a Lua release that checks and deletes
atomically. It is exact, but it has no queue: a buyer whose three attempts fail gets HTTP 503 and must retry.
"""

from loadtest.lab.purchase import Purchase, retry_acquire
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Scenario
from loadtest.lab.scenarios.no_lock import sell_unit
from orders.outcomes import Outcome

RELEASE_SCRIPT = """
if redis.call('GET', KEYS[1]) == ARGV[1] then
  return redis.call('DEL', KEYS[1])
end
"""


def buy_unit(purchase: Purchase) -> Outcome:
    redis, name, token = purchase.redis, purchase.lock_name, purchase.token
    retry_acquire(lambda: redis.set(name, token, nx=True, ex=10), max_attempts=3, delay_seconds=0.1)
    try:
        return sell_unit(purchase)
    finally:
        redis.eval(RELEASE_SCRIPT, 1, name, token)


scenario = Scenario(__doc__, buy_unit, EXACT, baseline="short-lease", chart=ONE_PRODUCT_CHART)
