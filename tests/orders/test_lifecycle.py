from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import partial
from unittest.mock import Mock, call

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from inventory import stock as stocks
from inventory.models import Sale, Stock
from inventory.stock import set_paused
from locks.django.manager import shared_manager
from orders import lifecycle
from orders.lifecycle import (
    cancel_pending_order,
    expire_overdue_orders,
    extend_hold,
    refund_paid_order,
    revive_expired_order,
)
from orders.models import Order
from orders.order_locks import acquire_order_lock
from orders.payments import transitions
from orders.payments.staff import record_payment
from orders.reports.audit import audit_sales
from orders.tasks import expire_orders
from tests.purchase_helpers import run_concurrently


def get_audited_stock(sale):
    assert not audit_sales(Sale.objects.all())
    stock = Stock.objects.get(sale=sale)
    return {"available": stock.available, "held": stock.held, "sold": stock.sold}


def make_overdue(order):
    Order.objects.filter(pk=order.pk).update(pay_by=timezone.now())
    return order


def get_status(order):
    order.refresh_from_db()
    return order.status


def test_concurrent_cancellations_return_units_once_and_free_limit(make_sale, make_order):
    order = make_order(make_sale(3, limit_per_buyer=2), quantity=2)
    assert sorted(run_concurrently(*[lambda: cancel_pending_order(order, by="mei", note="asked")] * 3)) == [
        False,
        False,
        True,
    ]
    assert get_audited_stock(order.sale) == {"available": 3, "held": 0, "sold": 0}
    entry = order.sale.ledger.get(reason="cancelled")
    assert (entry.change, entry.by, entry.note) == (2, "mei", "asked")
    assert make_order(order.sale, order.buyer, 2).status == "pending"


def test_only_overdue_pending_orders_expire(make_sale, make_order):
    sale, other = make_sale(3), make_sale(1)
    orders = [
        make_order(sale),
        make_overdue(make_order(sale)),
        make_overdue(make_order(sale)),
        make_overdue(make_order(other)),
    ]
    record_payment(orders[1], "before expiry")
    assert (expire_overdue_orders(), expire_overdue_orders()) == (2, 0)
    assert [get_status(order) for order in orders] == ["pending", "paid", "expired", "expired"]
    assert get_audited_stock(sale) == {"available": 1, "held": 1, "sold": 1}


def test_duplicate_expiry_tasks_return_units_once(make_sale, make_order, monkeypatch):
    monkeypatch.setattr(lifecycle, "EXPIRY_BATCH_SIZE", 2)
    sale = make_sale(5)
    for _ in range(5):
        make_overdue(make_order(sale))
    run_concurrently(expire_orders, expire_orders, expire_orders)
    assert get_audited_stock(sale) == {"available": 5, "held": 0, "sold": 0}


def test_expiry_skips_locked_order(make_sale, make_order):
    sale = make_sale()
    paying, other = make_overdue(make_order(sale)), make_overdue(make_order(sale))
    with acquire_order_lock(paying.number):
        expire_overdue_orders()
    assert (get_status(paying), get_status(other)) == ("pending", "expired")


@pytest.mark.parametrize("locked_order_count", [1, 2], ids=["part of a batch", "a whole batch"])
def test_expiry_tries_locked_product_once_and_continues(
    make_sale, make_order, monkeypatch, locked_order_count
):
    locked_sale, other = make_sale(locked_order_count), make_sale(3)
    for sale in [locked_sale] * locked_order_count + [other] * 3:
        make_overdue(make_order(sale))
    monkeypatch.setattr(lifecycle, "EXPIRY_BATCH_SIZE", 2)
    monkeypatch.setattr(stocks, "LOCK_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(
        transitions, "acquire_product_lock", product_lock := Mock(wraps=stocks.acquire_product_lock)
    )
    with shared_manager().hold(f"product:{locked_sale.product_id}"):
        assert run_concurrently(expire_overdue_orders) == [3]
    assert product_lock.call_args_list.count(call(locked_sale.product_id)) == 1
    assert (get_audited_stock(locked_sale)["held"], get_audited_stock(other)["held"]) == (
        locked_order_count,
        0,
    )
    assert expire_overdue_orders() == locked_order_count


@pytest.mark.parametrize(("restock", "available"), [(True, 1), (False, 0)])
def test_repeated_refund_and_cancellation_apply_once(make_sale, make_order, restock, available):
    order = make_order(make_sale(1))
    assert not refund_paid_order(order, restock=restock)
    record_payment(order, "cash")
    results = [
        refund_paid_order(order, restock=restock),
        cancel_pending_order(order),
        refund_paid_order(order, restock=True),
        cancel_pending_order(order),
    ]
    assert results == [True, False, False, False]
    assert get_audited_stock(order.sale) == {"available": available, "held": 0, "sold": 1 - available}
    assert (get_status(order), order.payments.get().state) == ("refunded", "refund_due")


def test_payment_after_expiry_is_refund_due(make_sale, make_order):
    late = make_overdue(make_order(make_sale(1)))
    expire_overdue_orders()
    next_order = make_order(late.sale)
    payment = record_payment(late, "slow bank")
    assert (payment.state, payment.refund_cause) == ("refund_due", "late")
    assert (get_status(late), get_status(next_order)) == ("expired", "pending")
    assert get_audited_stock(late.sale) == {"available": 0, "held": 1, "sold": 0}


@pytest.mark.parametrize("locks", ["held", "expired"])
def test_concurrent_payment_and_expiry_apply_exactly_one(make_sale, make_order, monkeypatch, locks):
    if locks == "expired":  # Expiry sees no order lock, so only the row lock orders the two.
        try_order_locks = lifecycle.try_order_locks
        monkeypatch.setattr(lifecycle, "try_order_locks", lambda _: try_order_locks([]))
    sale = make_sale(10)
    for _ in range(10):
        order = make_overdue(make_order(sale))
        payment, _ = run_concurrently(
            lambda order=order: record_payment(order, "cash"), expire_overdue_orders
        )
        assert (get_status(order), payment.state) in [("paid", "counted"), ("expired", "refund_due")]
    assert get_audited_stock(sale)["sold"] == sale.orders.filter(status="paid").count()


def test_extension_after_batch_read_prevents_expiry(make_sale, make_order):
    order = make_overdue(make_order(make_sale()))
    assert extend_hold(order, order.pay_by + timedelta(hours=1))
    assert lifecycle.expire_sale_orders(order.sale, {order.number: order.pk}) == 0


def test_revival_is_rejected_by_stock_limit_and_pause(make_sale, make_order):
    order = make_overdue(make_order(sale := make_sale(2)))
    expire_overdue_orders()
    own_order, other_order = make_order(sale, order.buyer), make_order(sale)
    for message, resolve_cause in [
        ("Units available: 0", lambda: cancel_pending_order(other_order)),
        ("limit of 1", lambda: cancel_pending_order(own_order) and set_paused(sale, True)),
        ("paused", lambda: set_paused(sale, False)),
    ]:
        with pytest.raises(ValidationError, match=message):
            revive_expired_order(order, order.pay_by)
        assert get_status(order) == "expired"
        resolve_cause()
    assert revive_expired_order(order, timezone.now() + timedelta(hours=1), by="mei")
    assert get_audited_stock(sale) == {"available": 1, "held": 1, "sold": 0}
    assert sale.ledger.values_list("change", "by").last() == (-1, "mei")


def test_concurrent_revivals_without_product_lock_take_last_unit_once(make_sale, make_order, monkeypatch):
    sale, orders = make_sale(1), []
    for _ in range(3):
        orders.append(make_overdue(make_order(sale)))
        expire_overdue_orders()
    monkeypatch.setattr(transitions, "acquire_product_lock", nullcontext)

    def try_revival(order):
        with suppress(ValidationError):
            return revive_expired_order(order, order.pay_by)

    assert run_concurrently(*[partial(try_revival, order) for order in orders]).count(True) == 1
    assert get_audited_stock(sale) == {"available": 0, "held": 1, "sold": 0}
