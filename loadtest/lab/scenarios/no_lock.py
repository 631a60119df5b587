"""Check, then decrement

Each request reads the stock, finds a unit, and writes back one less. Requests that read the same value write
the same value (a lost update), so several orders consume one unit and the counter still looks plausible.
"""

from django.db import transaction

from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import OVERSELLS, Scenario
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome, Rejection


def sell_unit(purchase: Purchase) -> Outcome:
    available = purchase.stock.get().available
    if available == 0:
        return Rejection.SOLD_OUT
    purchase.record_event("reads", available)
    purchase.simulate_work()
    with transaction.atomic():
        purchase.stock.update(available=available - 1)
        receipt = purchase.store_order()
    purchase.record_event("writes", available - 1)
    return receipt


scenario = Scenario(__doc__, sell_unit, OVERSELLS, barriers=[Barrier("reads #1", until="reads #2")])
