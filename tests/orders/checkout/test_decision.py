from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inventory.models import Sale, Stock
from orders.checkout.decision import decide_outcomes
from orders.checkout.snapshot import Snapshot
from orders.models import OrderStatus
from orders.outcomes import PurchaseAttempt, Receipt, Rejection

NOW = datetime(2030, 1, 1, tzinfo=UTC)
INACTIVE_BUYER_ID = 4
PRICE = Decimal("9.90")
HOUR = timedelta(hours=1)
WINDOWS = {"open": (NOW, NOW + HOUR), "not_open": (NOW + HOUR, NOW + 2 * HOUR), "closed": (NOW - HOUR, NOW)}


def make_snapshot(available, limit=1, window="open", paused=False, orders=(), batch=()):
    opens_at, closes_at = WINDOWS[window]
    sale = Sale(pk=1, opens_at=opens_at, closes_at=closes_at, limit_per_buyer=limit, price=PRICE)
    stock = Stock(sale=sale, units=100, available=available, paused=paused)
    return Snapshot(
        stock,
        "sku",
        {"": available},
        list(orders),
        {each for each in batch if each.buyer_id == INACTIVE_BUYER_ID},
        NOW,
    )


def make_attempt(buyer, key=0, quantity=1, price=None):
    return PurchaseAttempt.from_key(1, buyer, b"%d" % key, quantity, price)


class SequentialModel:
    """A reference model that applies the rules to one attempt at a time."""

    def __init__(self, available, limit, window, paused, orders):
        self.available, self.limit, self.window, self.paused = available, limit, window, paused
        self.orders = [(order.number, order.buyer_id, order.quantity, order.status) for order in orders]

    def apply_attempt(self, attempt):
        if attempt.buyer_id == INACTIVE_BUYER_ID:
            return "bad_pass"
        for number, _, quantity, status in self.orders:
            if number == attempt.number:
                return (status, "repeat") if quantity == attempt.quantity else "key_reused"
        if self.window != "open":
            return self.window
        if self.paused:
            return "paused"
        quantities = [
            n for _, buyer, n, s in self.orders if buyer == attempt.buyer_id and s in ("pending", "paid")
        ]
        if sum(quantities) + attempt.quantity > self.limit:
            return "limit_reached"
        if attempt.quantity > self.available:
            return "sold_out"
        if attempt.price not in (None, PRICE):
            return "price_changed"
        self.available -= attempt.quantity
        self.orders.append((attempt.number, attempt.buyer_id, attempt.quantity, "pending"))
        return ("pending", "new")


attempts = st.builds(
    make_attempt,
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(1, 3),
    st.sampled_from([None, PRICE, PRICE + 1]),
)
earlier_orders = st.builds(
    lambda attempt, status: Receipt(attempt.number, attempt.buyer_id, attempt.quantity, status, NOW),
    attempts,
    st.sampled_from(OrderStatus.values),
)


@settings(max_examples=300)
@given(
    batch=st.lists(attempts, max_size=20),
    available=st.integers(0, 8),
    limit=st.integers(1, 5),
    window=st.sampled_from(["open"] * 4 + ["not_open", "closed"]),
    paused=st.sampled_from([False] * 4 + [True]),
    orders=st.lists(earlier_orders, max_size=4, unique_by=lambda order: order.number),
)
def test_batch_decision_matches_sequential_model(batch, **sale):
    model = SequentialModel(**sale)
    decision = decide_outcomes(make_snapshot(**sale, batch=batch), batch)
    outcomes = [
        each if isinstance(each, Rejection) else (each.status, "new" if each.is_new else "repeat")
        for each in decision.outcomes
    ]
    assert outcomes == [model.apply_attempt(attempt) for attempt in batch]
    assert sum(order.quantity for order in decision.new_orders) == sale["available"] - model.available


@pytest.mark.parametrize(("is_contended", "winner"), [(True, 2), (False, 1)])
def test_contended_attempt_reserves_no_units(is_contended, winner):
    first, second = make_attempt(1), make_attempt(2)
    decision = decide_outcomes(make_snapshot(1), [first, second], {first.number} if is_contended else set())
    assert [order.buyer_id for order in decision.new_orders] == [winner]
    assert (decision.outcomes[0] is None) == is_contended


def test_order_number_depends_only_on_sale_buyer_and_key():
    requests = [(1, 23, b"4"), (12, 3, b"4"), (1, 2, b"34"), (1, 2, b"3:4")]
    assert len({PurchaseAttempt.from_key(*request, 1).number for request in requests}) == 4
    assert PurchaseAttempt.from_key(1, 2, b"k", 1).number == PurchaseAttempt.from_key(1, 2, b"k", 5).number
