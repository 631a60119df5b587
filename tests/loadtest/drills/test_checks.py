"""Tests each invariant check on a consistent sale, and on one that violates that invariant."""

import pytest

from inventory.models import Stock
from loadtest.drills import checks
from loadtest.drills.constants import CHARGED, PAGE_REQUEST
from loadtest.harness.responses import RecordedResponse, ResponseLog
from loadtest.harness.violations import find_violations
from orders.checkout.purchase import place_orders
from orders.models import Order, Payment
from orders.outcomes import PurchaseAttempt
from orders.payments.transitions import record_received_payment


class RecordedSale:
    """A sale with two paid orders, and a third buyer who was rejected."""

    def __init__(self, sale, buyers):
        self.sale, self.buyers, self.responses = sale, [buyer.pk for buyer in buyers], []
        for buyer in self.buyers[:2]:
            [receipt] = place_orders(sale, [PurchaseAttempt.from_key(sale.pk, buyer, b"key", 1)]).outcomes
            self.order = Order.objects.get(number=receipt.number)
            self.payment = self.order.payments.create(provider="demo", amount=sale.price, currency="USD")
            record_received_payment(self.payment, sale.price, "USD", "reference")
            self.add_response(buyer, 201, "ordered", number=receipt.number)
            self.add_response(buyer, 200, CHARGED, sale=PAGE_REQUEST, key=str(self.payment.key))
        self.add_response(self.buyers[2], 409, "sold_out")

    def add_response(self, buyer, status, code, **fields):
        defaults = {"sale": self.sale.slug, "key": "key", "sent_at": len(self.responses), "seconds": 0.1}
        self.responses.append(RecordedResponse(buyer=buyer, status=status, code=code, **defaults | fields))

    def store_order(self, buyer, key):
        number = PurchaseAttempt.from_key(self.sale.pk, buyer, key, 1).number
        fields = {
            "sale": self.sale,
            "quantity": 1,
            "unit_price": self.sale.price,
            "pay_by": self.order.pay_by,
        }
        Order.objects.create(number=number, buyer_id=buyer, **fields)

    def format_problems(self):
        sale, log = self.sale, ResponseLog(self.responses)
        violations = [*checks.find_invariant_violations(sale, log), *find_violations([sale], log)]
        return "\n".join([*checks.find_unsold_units(sale), *violations])


@pytest.fixture
def recorded(make_sale, make_buyer):
    return RecordedSale(make_sale(units=2), [make_buyer() for _ in range(3)])


def test_consistent_sale_has_no_violations(recorded):
    recorded.add_response(recorded.buyers[0], 503, "busy", key="second tab")
    recorded.add_response(recorded.buyers[0], 409, "limit_reached", key="second tab")
    assert recorded.format_problems() == ""


CORRUPTIONS = {
    "Oversold: 3 orders for 2 units": lambda recorded: recorded.store_order(recorded.buyers[2], b"key"),
    "received sold_out, but has order": lambda recorded: recorded.store_order(recorded.buyers[2], b"key"),
    "sent no request": lambda recorded: recorded.store_order(recorded.buyers[2], b"other"),
    "over the limit": lambda recorded: recorded.store_order(recorded.buyers[0], b"other"),
    "which is not stored": lambda recorded: recorded.add_response(
        recorded.buyers[2], 201, "ordered", number="lost"
    ),
    "neither a unit nor a refund: it is refund_due": lambda recorded: Payment.objects.update(
        state="refund_due"
    ),
    "neither a unit nor a refund: it is missing": lambda recorded: recorded.payment.delete(),
    "Unsold: only 0 of 2": lambda recorded: Order.objects.update(status="pending", paid_at=None),
    "returned HTTP 500": lambda recorded: recorded.add_response(
        recorded.buyers[2], 500, "page", sale=PAGE_REQUEST
    ),
    "redirected to the login page": lambda recorded: recorded.add_response(
        recorded.buyers[2], 302, "signed_out", sale=PAGE_REQUEST
    ),
    "took 60 s": lambda recorded: recorded.add_response(recorded.buyers[2], 0, "no_reply", seconds=60),
    "1 units count as sold": lambda recorded: Stock.objects.update(sold=1),
}


@pytest.mark.parametrize("problem", CORRUPTIONS)
def test_each_violation_is_reported(recorded, problem):
    CORRUPTIONS[problem](recorded)
    assert problem in recorded.format_problems()


def test_repeated_confirmation_does_not_end_gap():
    confirmations = [(1, "a"), (2, "b"), (4, "b"), (5, None), (7, "c"), (8, "d")]
    log = ResponseLog(
        [
            RecordedResponse("sale", 1, "key", 200, "ordered", received_at, 0, number)
            for received_at, number in confirmations
        ]
    )
    assert checks.compute_max_gap_seconds(log, 0, 8) == 5
    assert checks.compute_max_gap_seconds(log, 6, 8) == 1
    assert checks.compute_max_gap_seconds(log, 6, 20) == 12
