"""A mutex, in one process

A mutex around the read and the write serializes the requests, as `synchronized` does in Java. With a single
web process, that is sufficient.
"""

import threading

from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Scenario
from loadtest.lab.scenarios.no_lock import sell_unit
from orders.outcomes import Outcome

mutex = threading.Lock()


def buy_unit(purchase: Purchase) -> Outcome:
    with mutex:
        return sell_unit(purchase)


scenario = Scenario(__doc__, buy_unit, EXACT, server_count=1, chart=ONE_PRODUCT_CHART)
