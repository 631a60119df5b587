from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.db.models import Sum
from django.utils import timezone

from inventory.models import Sale, Stock
from inventory.sales import VariantValues, edit_sale
from inventory.stock import restock
from orders.checkout.purchase import place_orders
from orders.lifecycle import cancel_pending_order, refund_paid_order
from orders.models import OutboxEmail
from orders.outcomes import PurchaseAttempt, Rejection
from orders.payments.staff import record_payment
from tests.purchase_helpers import buy_with_retries, get_problem


def get_counts(sale):
    """Return (units, available, sold) by variant, after checking them against the totals and the ledger."""
    counts = {each.name: (each.units, each.available, each.sold) for each in sale.variants.all()}
    stock = Stock.objects.get(sale=sale)
    assert tuple(map(sum, zip(*counts.values(), strict=True))) == (stock.units, stock.available, stock.sold)
    ledger = dict(sale.ledger.values_list("variant").annotate(Sum("change")))
    for name in ledger.keys() | counts.keys():
        assert ledger.get(name, 0) == (counts[name][1] if name in counts else 0)
    return counts


def test_one_batch_sells_several_variants_under_one_limit(make_sale, make_buyer):
    sale, (first, second, third) = make_sale({"S": 1, "M": 2}), (make_buyer() for _ in range(3))
    requests = [(first, "S"), (first, "M"), (second, "S"), (second, "M"), (third, "XL"), (third, "")]
    attempts = [
        PurchaseAttempt.from_key(sale.pk, buyer.pk, name.encode(), 1, variant=name)
        for buyer, name in requests
    ]
    outcomes = [
        each if type(each) is Rejection else each.variant for each in place_orders(sale, attempts).outcomes
    ]
    assert outcomes == ["S", "limit_reached", "sold_out", "M", "invalid", "invalid"]
    assert set(sale.orders.values_list("buyer", "variant")) == {(first.pk, "S"), (second.pk, "M")}
    assert get_counts(sale) == {"S": (1, 0, 0), "M": (2, 1, 0)}
    assert Stock.objects.get(sale=sale).version == 1


def test_payment_cancellation_refund_and_restock_change_only_their_variant(make_sale, make_order):
    sale = make_sale({"S": 3, "M": 3})
    paid, refunded, cancelled = (make_order(sale, variant=name) for name in "SMM")
    record_payment(paid, "first")
    record_payment(refunded, "second")
    assert get_counts(sale) == {"S": (3, 2, 1), "M": (3, 1, 1)}
    cancel_pending_order(cancelled)
    refund_paid_order(refunded, restock=True)
    restock(sale, -2, variant="S", note="damaged")
    assert get_counts(sale) == {"S": (1, 0, 1), "M": (3, 3, 0)}
    for name, message in {"S": "there are 0", "": "variants: S, M", "XL": "variants: S, M"}.items():
        with pytest.raises(ValidationError, match=message):
            restock(sale, -1, variant=name, note="damaged")


def test_variants_can_change_only_before_opening(make_sale):
    sale = make_sale(5, opens_at=timezone.now() + timedelta(minutes=5))
    edit_sale(sale, {"variants": (VariantValues("S", "s", 2), VariantValues("M", "", 4))})
    assert get_counts(sale) == {"S": (2, 2, 0), "M": (4, 4, 0)}
    with pytest.raises(ValidationError, match="more than once"):
        edit_sale(sale, {"variants": (VariantValues("s", "", 1), VariantValues("S", "", 1))})
    with pytest.raises(ValidationError, match="units of each"):
        edit_sale(sale, {"units": 9})
    edit_sale(sale, {"variants": (), "units": 7})
    assert get_counts(sale) == {"": (7, 7, 0)}
    Sale.objects.update(opens_at=timezone.now())
    with pytest.raises(ValidationError, match="has opened"):
        edit_sale(sale, {"variants": (VariantValues("S", "", 7),)})


def test_free_order_is_paid_at_once(make_sale, make_order):
    order = make_order(sale := make_sale(3, price=0))
    assert (order.status, order.paid_at, order.total) == ("paid", order.placed_at, 0)
    assert get_counts(sale) == {"": (3, 2, 1)}
    assert OutboxEmail.objects.get().topic == "paid"


def test_api_lists_variants_and_validates_requested_variant(http, make_sale, make_buyer):
    sale, buyer = make_sale({"L": 2, "42": 0, "M": 1}), make_buyer()
    variants = http.get(f"/api/sales/{sale.slug}").json()["variants"]
    assert [(each["name"], each["units_left"]) for each in variants] == [("L", 2), ("42", 0), ("M", 1)]
    for body in {}, {"variant": "XL"}, {"variant": 42}, {"variant": "\0"}:
        assert get_problem(buy_with_retries(http, sale, buyer, json=body)) == (400, "invalid")
    assert get_problem(buy_with_retries(http, sale, buyer, json={"variant": "42"})) == (409, "sold_out")
    assert buy_with_retries(http, sale, buyer, json={"variant": "L"}).json()["variant"] == "L"
    assert buy_with_retries(http, sale, buyer, json={"variant": "L"}).status_code == 200
    assert get_problem(buy_with_retries(http, sale, buyer, json={"variant": "M"})) == (422, "key_reused")
