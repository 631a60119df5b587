from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.utils import timezone

from inventory.models import Product, Sale
from orders import rehearsal
from orders.models import Delivery, Order, Payment
from orders.payments.staff import record_payment
from orders.rehearsal import copy_for_rehearsal, create_test_passes, delete_rehearsal, get_rehearsal_buyers


def test_copy_of_future_draft_is_open_with_own_product(make_sale, make_order):
    opens_at = timezone.now() + timedelta(days=7)
    window = {"opens_at": opens_at, "closes_at": opens_at + timedelta(hours=1)}
    sale = make_sale(slug="s" * 64, published=False, limit_per_buyer=2, **window)
    copy = copy_for_rehearsal(sale, units=5)
    copy.full_clean()
    assert make_order(copy, quantity=2).unit_price == sale.price
    assert copy.rehearsal
    assert copy.product_id != sale.product_id
    assert Sale.objects.get(pk=sale.pk, published=False).stock.available == 10


def test_delete_removes_only_rehearsal_rows(make_sale, make_order, monkeypatch):
    monkeypatch.setattr(rehearsal, "DELETE_BATCH_SIZE", 2)
    real = make_order(make_sale())
    record_payment(real, "cash")
    copy = copy_for_rehearsal(real.sale, units=10)
    create_test_passes(copy, 5)
    for buyer in [*get_rehearsal_buyers(copy), real.buyer]:
        record_payment(order := make_order(copy, buyer), "cash")
        Delivery.objects.create(order=order, name="A", address="B")
    delete_rehearsal(copy)
    remaining = [model.objects.get() for model in (Product, Sale, Order, User)]
    assert remaining == [real.sale.product, real.sale, real, real.buyer]
    assert Payment.objects.get().order == real


def test_delete_keeps_imported_product(make_sale):
    delete_rehearsal(make_sale(rehearsal=True))
    assert (Sale.objects.count(), Product.objects.count()) == (0, 1)


def test_delete_rejects_real_sale_despite_stale_flag(make_sale, make_order):
    sale = make_order(make_sale()).sale
    sale.rehearsal = True
    with pytest.raises(ValidationError, match="not a rehearsal"):
        delete_rehearsal(sale)
    assert Order.objects.get().sale.published


@pytest.mark.parametrize(
    ("variant_units", "units", "expected"),
    [([6, 0, 3], 9, [6, 0, 3]), ([6, 0, 3], 100, [66, 0, 34]), ([0, 0, 0], 4, [1, 1, 2])],
)
def test_copy_divides_units_between_variants_in_proportion(make_sale, variant_units, units, expected):
    copy = copy_for_rehearsal(make_sale(dict(zip("SML", variant_units, strict=True))), units=units)
    assert list(copy.variants.values_list("name", "units")) == list(zip("SML", expected, strict=True))
