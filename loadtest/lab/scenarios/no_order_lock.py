"""One order, sent twice concurrently

A double click sends one order number twice, and both requests find no existing order. The unique constraint
rejects the second order, but each request has already decremented the stock, so one unit is never sold.
"""

from contextlib import suppress
from dataclasses import replace

from django.db import IntegrityError, transaction
from django.db.models import F
from django.utils.translation import gettext_noop

from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import Counts, Expectation, Scenario, ScenarioRun
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome, Rejection


def place_order_once(purchase: Purchase) -> Outcome:
    if receipt := purchase.find_order():
        purchase.record_event("finds its order")
        return receipt
    purchase.record_event("finds no order")
    if not purchase.stock.filter(available__gt=0).update(available=F("available") - 1):
        return Rejection.SOLD_OUT
    purchase.record_event("decrements stock")
    purchase.simulate_work()
    with suppress(IntegrityError), transaction.atomic():
        return purchase.store_order()
    return purchase.find_order() or Rejection.BUSY


def send_duplicate_requests(run: ScenarioRun) -> Counts:
    # One buyer at a time, so that the only race is between a buyer's own two requests.
    counts = run.send_load(at_once=1, double_click=1)
    return replace(
        counts, extra={gettext_noop("taken for no order"): counts.units - counts.available - counts.sold}
    )


scenario = Scenario(
    __doc__,
    place_order_once,
    Expectation("leaks stock", lambda counts: counts.sold + counts.available < counts.units),
    send_duplicate_requests,
    barriers=[Barrier("finds no order #1", until="finds no order #2")],
    highlighted_events=["decrements stock #2"],
    min_units=2,
)
