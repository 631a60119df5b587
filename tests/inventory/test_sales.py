from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from inventory.models import Sale, Stock
from inventory.sales import edit_sale, validate_edit
from inventory.stock import StockVersionConflict, set_paused
from orders.checkout.commit import commit_decision
from orders.checkout.decision import decide_outcomes
from orders.checkout.purchase import place_orders
from orders.checkout.snapshot import read_snapshot
from orders.outcomes import PurchaseAttempt, Rejection

HALF_HOUR = timedelta(minutes=30)


def test_edit_of_stale_instance_updates_only_given_fields(make_sale, make_order):
    sale = make_sale(10)
    order = make_order(sale)
    set_paused(sale, True)
    edit_sale(Sale.objects.get(), {"pay_within_seconds": 60})
    edit_sale(sale, {"price": Decimal(5)}, by="ada", note="Price match")
    assert (sale.price, sale.pay_within_seconds, sale.stock.available, sale.stock.paused) == (5, 60, 9, True)
    assert sale.orders.get().unit_price == order.unit_price
    assert sale.ledger.values_list("by", "note").latest("id") == ("ada", "Price match\nprice: 9.90 → 5")


def test_edit_without_changes_writes_nothing(make_sale):
    sale = make_sale(10)
    edit_sale(sale, {"price": sale.price, "units": 10})
    assert (sale.stock.version, sale.ledger.count()) == (0, 1)


def test_commit_rejects_snapshot_read_before_edit(make_sale, make_buyer):
    sale = make_sale()
    attempts = [PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"key", 1)]
    snapshot = read_snapshot(sale, attempts)
    edit_sale(sale, {"closes_at": timezone.now()})
    with pytest.raises(StockVersionConflict):
        commit_decision(snapshot, decide_outcomes(snapshot, attempts))


def test_edit_unseals_sale_only_when_closes_at_increases(make_sale, make_buyer, make_order):
    sale = make_sale(closes_at=timezone.now())
    assert place_orders(sale, [PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"k", 1)]).outcomes == [
        Rejection.CLOSED
    ]
    edit_sale(sale, {"price": Decimal(5)})
    assert Stock.objects.get().sealed
    edit_sale(sale, {"closes_at": timezone.now() + HALF_HOUR})
    assert make_order(sale).unit_price == 5


def test_edit_before_opening_accepts_units_limit_and_rehearsal(make_sale):
    sale = make_sale(10, limit_per_buyer=2, opens_at=timezone.now() + HALF_HOUR)
    edit_sale(sale, {"units": 4, "limit_per_buyer": 1, "rehearsal": True})
    assert (sale.stock.units, sale.stock.available, sale.limit_per_buyer, sale.rehearsal) == (4, 4, 1, True)


@pytest.mark.parametrize("submit_edit", [validate_edit, edit_sale])
@pytest.mark.parametrize("name", ["units", "limit_per_buyer", "rehearsal", "product_id", "closes_at"])
def test_edit_of_sale_with_orders_rejects_protected_field(make_sale, make_order, submit_edit, name):
    sale, other = make_sale(10, limit_per_buyer=2), make_sale()
    make_order(sale)
    edit_sale(
        sale, {"opens_at": timezone.now() + HALF_HOUR}
    )  # A later opens_at must not lift the restrictions.
    changes = {"units": 20, "limit_per_buyer": 1, "rehearsal": True, "product_id": other.product_id}
    with pytest.raises(ValidationError) as raised:
        submit_edit(sale, {name: changes.get(name, sale.opens_at), "price": Decimal(1)})
    assert list(raised.value.message_dict) == [name.removesuffix("_id")]
    assert Sale.objects.get(pk=sale.pk).price == Decimal("9.90")


def test_clean_validates_price_in_stored_currency(make_sale, settings):
    dollar_sale, yen_sale = make_sale(), make_sale(currency="JPY")
    with pytest.raises(ValidationError, match="JPY has no fractions"):
        yen_sale.full_clean()
    settings.SECKILL_CURRENCY = "JPY"
    dollar_sale.full_clean()


def test_clean_rejects_slug_that_differs_only_in_case(make_sale):
    sale, other = make_sale(slug="kettle"), make_sale()
    sale.slug = other.slug = "Kettle"
    sale.full_clean()
    with pytest.raises(ValidationError, match="only in letter case"):
        other.full_clean()
