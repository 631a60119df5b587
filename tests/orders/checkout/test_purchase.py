from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import DatabaseError, connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from inventory import stock
from inventory.models import Sale, Stock
from inventory.stock import StockVersionConflict, restock
from locks import LockTimeout
from locks.django.manager import shared_manager
from orders.checkout import commit as commit_module
from orders.checkout.commit import commit_decision
from orders.checkout.decision import decide_outcomes
from orders.checkout.purchase import decide_without_locks, place_orders
from orders.checkout.snapshot import read_snapshot
from orders.models import OutboxEmail
from orders.order_locks import acquire_order_lock
from orders.outcomes import PurchaseAttempt, Rejection
from orders.payments.staff import record_payment
from tests.purchase_helpers import run_concurrently


@pytest.fixture
def make_attempt(make_buyer):
    return lambda sale, quantity=1: PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"key", quantity)


def test_batch_is_one_commit_with_one_ledger_entry(make_sale, make_attempt):
    sale = make_sale(units=6, limit_per_buyer=3)
    outcomes = place_orders(sale, [make_attempt(sale, quantity) for quantity in (1, 3, 3, 2)]).outcomes
    assert outcomes[2] == Rejection.SOLD_OUT
    del outcomes[2]
    assert {(o.number, o.buyer_id, o.quantity, o.pay_by) for o in sale.orders.all()} == {
        (o.number, o.buyer_id, o.quantity, o.pay_by) for o in outcomes
    }
    assert [entry.change for entry in sale.ledger.order_by("pk")] == [6, -6]
    assert OutboxEmail.objects.filter(topic="placed").count() == 3


def test_query_count_is_independent_of_batch_size(make_sale, make_attempt):
    sale, counts = make_sale(units=100), []
    for batch in [make_attempt(sale)], [make_attempt(sale) for _ in range(40)]:
        with CaptureQueriesContext(connection) as queries:
            assert len(place_orders(sale, batch).new_orders) == len(batch)
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_order_keeps_price_after_sale_price_changes(make_sale, make_order):
    order = make_order(make_sale(price=Decimal("0.10"), limit_per_buyer=3), quantity=3)
    Sale.objects.update(price=99)
    order.refresh_from_db()
    assert order.total == Decimal("0.30")


def test_early_attempts_and_failed_insert_leave_stock_unchanged(make_sale, make_attempt, monkeypatch):
    sale = make_sale(units=2, opens_at=timezone.now() + timedelta(minutes=5))
    attempts = [make_attempt(sale) for _ in range(2)]
    assert place_orders(sale, attempts * 50).outcomes == [Rejection.NOT_OPEN] * 100
    Sale.objects.update(opens_at=timezone.now())
    with monkeypatch.context() as patch:
        patch.setattr(
            commit_module, "insert_rows", lambda *_, **__: connection.cursor().execute("SELECT nonsense")
        )
        with pytest.raises(DatabaseError):
            place_orders(sale, attempts)
    assert len(place_orders(sale, attempts).new_orders) == 2


def test_deleted_or_inactive_buyer_does_not_fail_batch(make_sale, make_buyer, make_attempt):
    sale = make_sale()
    deleted, disabled = (
        PurchaseAttempt.from_key(sale.pk, pk, b"k", 1) for pk in (10**9, make_buyer(is_active=False).pk)
    )
    assert (
        place_orders(sale, [deleted, disabled, make_attempt(sale)]).outcomes[:2] == [Rejection.BAD_PASS] * 2
    )
    assert sale.orders.count() == 1


def test_attempt_with_locked_order_is_deferred_and_others_are_accepted(make_sale, make_attempt):
    sale = make_sale()
    locked, free = make_attempt(sale), make_attempt(sale)
    with acquire_order_lock(locked.number):
        deferred, accepted = place_orders(sale, [locked, free]).outcomes
    assert (deferred, accepted.number) == (None, free.number)
    assert place_orders(sale, [locked]).new_orders


def test_product_lock_blocks_only_purchases_of_that_product(make_sale, make_attempt, monkeypatch):
    monkeypatch.setattr(stock, "LOCK_TIMEOUT_SECONDS", 0.2)
    busy, other, empty = make_sale(), make_sale(), make_sale(units=0)
    with shared_manager().hold_all([f"product:{busy.product_id}", f"product:{empty.product_id}"]):
        assert run_concurrently(lambda: place_orders(other, [make_attempt(other)]))[0].new_orders
        [decision] = run_concurrently(lambda: decide_without_locks(empty, [make_attempt(empty)]))
        assert decision.outcomes == [Rejection.SOLD_OUT]
        with pytest.raises(LockTimeout):
            run_concurrently(lambda: place_orders(busy, [make_attempt(busy)]))


def test_sold_out_batch_skips_nonce_query(make_sale, make_attempt, django_assert_num_queries):
    sale = make_sale(units=1)
    winner, *others = (make_attempt(sale) for _ in range(3))
    place_orders(sale, [winner])
    decide_without_locks(sale, others)
    record_payment(sale.orders.get(), "cash")
    with django_assert_num_queries(2):
        assert decide_without_locks(sale, others).outcomes == [Rejection.SOLD_OUT] * 2


def test_retry_returns_order_for_restocked_unit(make_sale, make_attempt):
    sale = make_sale(units=0)
    attempts = [make_attempt(sale)]
    assert decide_without_locks(sale, attempts).outcomes == [Rejection.SOLD_OUT]
    restock(sale, 1, note="found one")
    assert decide_without_locks(sale, attempts) is None
    place_orders(sale, attempts)
    assert decide_without_locks(sale, attempts).outcomes[0].number == attempts[0].number


@pytest.mark.parametrize("retried", [True, False], ids=["retried", "control"])
def test_first_attempt_cannot_commit_after_its_retry_returned_closed(make_sale, make_attempt, retried):
    sale = make_sale()
    attempts = [make_attempt(sale)]
    snapshot = read_snapshot(sale, attempts)
    first_decision = decide_outcomes(snapshot, attempts)
    Sale.objects.update(closes_at=timezone.now())  # Reaching closes_at does not increment the version.
    if retried:
        assert decide_without_locks(sale, attempts) is None
        assert place_orders(sale, attempts).outcomes == [Rejection.CLOSED]
        with pytest.raises(StockVersionConflict):
            commit_decision(snapshot, first_decision)
    else:
        commit_decision(snapshot, first_decision)
    assert sale.orders.exists() != retried


def test_purchase_inside_transaction_raises(make_sale, make_attempt):
    sale = make_sale(units=1)
    with transaction.atomic(), pytest.raises(RuntimeError, match="before atomic"):
        place_orders(sale, [make_attempt(sale)])
    assert Stock.objects.get(sale=sale).available == 1


def test_order_keeps_sku_and_sale_currency(make_sale, make_order, settings):
    settings.SECKILL_CURRENCY = "JPY"
    sale = make_sale(price=Decimal(100))
    settings.SECKILL_CURRENCY = "USD"
    order = make_order(sale)
    assert (order.unit_price, order.currency, order.sku) == (100, "JPY", sale.product.sku)


@pytest.mark.parametrize("price", ["0.01", "0.10", "19.99", "9999999999.99"])
def test_attempt_is_accepted_only_at_current_price(make_sale, make_buyer, price):
    sale, buyer = make_sale(price=Decimal(price)), make_buyer()
    stale, current = (
        PurchaseAttempt.from_key(sale.pk, buyer.pk, b"key", 1, Decimal(value)) for value in ("5", price)
    )
    assert place_orders(sale, [stale]).outcomes == [Rejection.PRICE_CHANGED]
    assert place_orders(sale, [current]).new_orders
    assert sale.orders.get().unit_price == Decimal(price)
    assert place_orders(sale, [stale]).outcomes[0].number == current.number  # A retry finds its order.
