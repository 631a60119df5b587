"""The invariants that a drill checks in addition to `harness.violations.find_violations`."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from inventory.models import Sale, Stock
from inventory.stock import LOCK_LEASE_SECONDS
from loadtest.drills.constants import CHARGED
from loadtest.harness.responses import ResponseLog
from orders.models import ACTIVE_STATUSES, OrderStatus, Payment, PaymentState

MAX_RECOVERY_SECONDS = LOCK_LEASE_SECONDS + 2
MAX_RESPONSE_SECONDS = 15
EXPECTED_STATUSES = {0, 200, 201, 302, 409, 429, 503}  # 0 is a connection error.
SETTLED_PAYMENTS = {
    (PaymentState.COUNTED, OrderStatus.PAID),
    *((PaymentState.REFUNDED, status) for status in OrderStatus),
}


def find_invariant_violations(sale: Sale, log: ResponseLog) -> Iterator[str]:
    # Count the order rows: after a lost update the stock counters still look correct.
    buyer_ids = list(sale.orders.filter(status__in=ACTIVE_STATUSES).values_list("buyer", flat=True))
    if len(buyer_ids) > (units := Stock.objects.get(sale=sale).units):
        yield f"Oversold: {len(buyer_ids)} orders for {units} units"
    for buyer_id, order_count in Counter(buyer_ids).items():
        if order_count > sale.limit_per_buyer:
            yield f"Buyer {buyer_id} has {order_count} units, over the limit of {sale.limit_per_buyer}"
    yield from find_unrefunded_payments(sale, log)
    for response in log.responses:
        request = f"Request {response.key} of buyer {response.buyer}"
        if response.code == "signed_out":
            yield f"{request} was redirected to the login page"
        elif response.status not in EXPECTED_STATUSES:
            yield f"{request} returned HTTP {response.status}"
        if response.seconds > MAX_RESPONSE_SECONDS:
            yield f"{request} took {response.seconds:.0f} s"


def find_unsold_units(sale: Sale) -> Iterator[str]:
    paid_count = sale.orders.filter(status=OrderStatus.PAID).count()
    if paid_count < (units := Stock.objects.get(sale=sale).units):
        yield f"Unsold: only {paid_count} of {units} units were paid for"


def find_unrefunded_payments(sale: Sale, log: ResponseLog) -> Iterator[str]:
    rows = Payment.objects.filter(order__sale=sale).values_list("key", "state", "order__status")
    payments = {str(key): (state, status) for key, state, status in rows}
    for response in log.responses:
        if response.code == CHARGED and (payment := payments.get(response.key)) not in SETTLED_PAYMENTS:
            state = payment[0] if payment else "missing"
            yield f"Payment {response.key} has neither a unit nor a refund: it is {state}"


def compute_max_gap_seconds(log: ResponseLog, start: float, end: float) -> float:
    """Return the longest interval between `start` and `end` in which no new order was confirmed."""
    confirmed_at: dict[str, float] = {}
    for response in log.responses:
        if response.number:
            confirmed_at.setdefault(response.number, response.received_at)
    timestamps = [start, *sorted(each for each in confirmed_at.values() if start < each < end), end]
    return max(later - earlier for earlier, later in pairwise(timestamps))
