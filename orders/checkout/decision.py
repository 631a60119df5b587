"""Step 2 of a purchase: a pure function from a snapshot and a batch of attempts to their outcomes."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from inventory.models import SaleState
from orders.checkout.snapshot import Snapshot
from orders.models import ACTIVE_STATUSES, OrderStatus
from orders.outcomes import Outcome, PurchaseAttempt, Receipt, Rejection

REJECTION_BY_STATE = {
    SaleState.UPCOMING: Rejection.NOT_OPEN,
    SaleState.PAUSED: Rejection.PAUSED,
    SaleState.CLOSED: Rejection.CLOSED,
}


@dataclass
class Decision:
    # One for each attempt. None means that another request holds its order lock, so it joins the next batch.
    outcomes: list[Outcome | None] = field(default_factory=list)
    new_orders: list[Receipt] = field(default_factory=list)
    seals_sale: bool = False  # See `Stock.sealed`.
    lock_wait_seconds: float = 0  # For the metrics.

    @property
    def changes_stock(self) -> bool:
        return bool(self.new_orders) or self.seals_sale


def decide_outcomes(
    snapshot: Snapshot, attempts: Sequence[PurchaseAttempt], contended_numbers: Container[str] = ()
) -> Decision:
    stock, sale = snapshot.stock, snapshot.stock.sale
    state = stock.get_state(snapshot.now)
    state_rejection = REJECTION_BY_STATE.get(state) if sale.published else Rejection.NOT_FOUND
    pay_by = snapshot.now + timedelta(seconds=sale.pay_within_seconds)
    status = (OrderStatus.PENDING if sale.price else OrderStatus.PAID).value
    orders = {order.number: order for order in snapshot.orders}
    units_by_buyer, available = count_units_by_buyer(snapshot.orders), dict(snapshot.available_by_variant)
    decision = Decision(seals_sale=state == SaleState.CLOSED and not stock.sealed)

    for attempt in attempts:
        outcome: Outcome | None
        if snapshot.unauthorized_attempts and attempt in snapshot.unauthorized_attempts:
            outcome = Rejection.BAD_PASS
        elif attempt.number in contended_numbers:
            outcome = None
        elif order := orders.get(attempt.number):
            is_retry = (order.quantity, order.variant) == (attempt.quantity, attempt.variant)
            outcome = replace(order, is_new=False) if is_retry else Rejection.KEY_REUSED
        elif state_rejection:
            outcome = state_rejection
        elif attempt.variant not in available:
            outcome = Rejection.INVALID
        elif units_by_buyer.get(attempt.buyer_id, 0) + attempt.quantity > sale.limit_per_buyer:
            outcome = Rejection.LIMIT_REACHED
        elif attempt.quantity > available[attempt.variant]:
            outcome = Rejection.SOLD_OUT
        elif attempt.price is not None and attempt.price != sale.price:
            outcome = Rejection.PRICE_CHANGED
        else:
            outcome = Receipt(
                attempt.number, attempt.buyer_id, attempt.quantity, status, pay_by, True, attempt.variant
            )
            orders[attempt.number] = outcome
            units_by_buyer[attempt.buyer_id] += attempt.quantity
            available[attempt.variant] -= attempt.quantity
            decision.new_orders.append(outcome)
        decision.outcomes.append(outcome)
    return decision


def count_units_by_buyer(orders: Iterable[Receipt]) -> dict[int, int]:
    """Count the units that apply to each buyer's limit: those in pending and paid orders."""
    units_by_buyer: dict[int, int] = defaultdict(int)
    for order in orders:
        if order.status in ACTIVE_STATUSES:
            units_by_buyer[order.buyer_id] += order.quantity
    return units_by_buyer
