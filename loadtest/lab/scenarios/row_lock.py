"""The database's row lock

`SELECT … FOR UPDATE` locks the stock row until the commit, with no lease to expire and no second server.
In exchange, every waiting buyer occupies a database connection.
"""

from django.db import transaction

from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Scenario
from orders.outcomes import Outcome, Rejection


@transaction.atomic
def buy_unit(purchase: Purchase) -> Outcome:
    available = purchase.stock.select_for_update().get().available
    if available == 0:
        return Rejection.SOLD_OUT
    purchase.record_event("reads", available)
    purchase.simulate_work()
    purchase.stock.update(available=available - 1)
    receipt = purchase.store_order()
    purchase.record_event("writes", available - 1)
    return receipt


# SQLite ignores FOR UPDATE, and locks the whole file instead.
scenario = Scenario(
    __doc__, buy_unit, EXACT, baseline="no-lock", chart=ONE_PRODUCT_CHART, needs_postgresql=True
)
