"""The database rejects a stale holder

Each holder gets a fencing token higher than the last, and stores it in the row before it reads. After the
same pause, the stale holder's UPDATE matches no row, so it sells nothing and its buyer retries.
"""

from dataclasses import replace

from django.db import transaction

from loadtest.lab.purchase import LEASE_SECONDS, LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import Counts, Expectation
from loadtest.lab.scenarios import paused_holder
from orders.outcomes import Outcome, Rejection


def buy_unit(purchase: Purchase) -> Outcome:
    with purchase.locks.hold(
        purchase.lock_name, lease=LEASE_SECONDS, wait=LOCK_TIMEOUT_SECONDS, renew=True
    ) as held:
        # Store the token first. Otherwise a stale write could commit between this read and this write.
        purchase.stock.filter(version__lt=held.fence).update(version=held.fence)
        available = purchase.stock.get().available
        if available == 0:
            return Rejection.SOLD_OUT
        purchase.record_event("reads", available)
        purchase.simulate_work()
        with transaction.atomic():
            if not purchase.stock.filter(version=held.fence).update(available=available - 1):
                purchase.record_event("write is rejected")
                return Rejection.BUSY
            receipt = purchase.store_order()
        purchase.record_event("writes", available - 1)
        return receipt


def was_stale_write_rejected(counts: Counts) -> bool:
    return counts.is_exact and any(event.kind == "write is rejected" for event in counts.events)


EXACT_BY_REJECTION = Expectation("exact", was_stale_write_rejected, safe=True)

scenario = replace(
    paused_holder.scenario,
    description=__doc__,
    strategy=buy_unit,
    expectation=EXACT_BY_REJECTION,
    baseline="no-lock",
)
