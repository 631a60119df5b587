"""Check and decrement in one statement

`UPDATE … WHERE available > 0` makes the check and the write atomic, so no distributed lock is needed.
It works while the whole rule fits in one WHERE clause, and each order still costs one commit.
"""

from django.db import transaction
from django.db.models import F

from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Scenario
from orders.outcomes import Outcome, Rejection


def buy_unit(purchase: Purchase) -> Outcome:
    purchase.simulate_work()
    with transaction.atomic():
        if not purchase.stock.filter(available__gt=0).update(available=F("available") - 1):
            return Rejection.SOLD_OUT
        purchase.record_event("decrements stock")
        receipt = purchase.store_order()
        purchase.record_event("stores the order")
    return receipt


scenario = Scenario(__doc__, buy_unit, EXACT, chart=ONE_PRODUCT_CHART)
