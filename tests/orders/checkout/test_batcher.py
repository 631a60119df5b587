import asyncio
from collections import Counter
from threading import Event

import pytest
from django.db import connections
from redis import RedisError

from inventory.stock import restock
from locks.django.manager import shared_manager
from orders.checkout import batcher
from orders.checkout.batcher import Batcher, Checkout
from orders.order_locks import acquire_order_lock
from orders.outcomes import PurchaseAttempt, Rejection
from tests.purchase_helpers import run_coroutine


@pytest.fixture
def checkout():
    return Checkout(on_orders_placed=lambda sale, orders: None)


@pytest.fixture
def sale_and_attempts(make_sale, make_buyer):
    sale = make_sale(units=3)
    return sale, [PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"key", 1) for _ in range(5)]


async def submit_all(checkout, sale, attempts):
    return await asyncio.gather(*[checkout.submit_attempt(sale, attempt) for attempt in attempts])


def test_queued_attempts_share_one_commit_in_arrival_order(checkout, sale_and_attempts):
    sale, attempts = sale_and_attempts
    outcomes = run_coroutine(submit_all(checkout, sale, attempts))
    assert [order.number for order in outcomes[:3]] == [attempt.number for attempt in attempts[:3]]
    assert outcomes[3:] == [Rejection.SOLD_OUT] * 2
    assert sale.ledger.filter(reason="ordered").count() == 1


def test_full_queue_returns_busy_and_creates_no_order(checkout, sale_and_attempts, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_QUEUE_SIZE", 2)
    sale, attempts = sale_and_attempts
    assert run_coroutine(submit_all(checkout, sale, attempts))[2:] == [Rejection.BUSY] * 3
    assert sale.orders.count() == 2


def test_attempt_is_processed_after_its_order_lock_is_released(checkout, sale_and_attempts):
    sale, (locked, free, *_) = sale_and_attempts

    async def run_scenario():
        with acquire_order_lock(locked.number):
            waiting = checkout.submit_attempt(sale, locked)
            assert (await checkout.submit_attempt(sale, free)).is_new
            assert not waiting.done()
        return await waiting

    assert run_coroutine(run_scenario()).is_new


@pytest.mark.parametrize("connection_breaks", [False, True])
def test_rejecting_sale_sells_restocked_unit_immediately(checkout, sale_and_attempts, connection_breaks):
    sale, (*winners, late, _) = sale_and_attempts

    async def run_scenario():
        await submit_all(checkout, sale, winners)
        assert [await checkout.submit_attempt(sale, late) for _ in range(2)] == [Rejection.SOLD_OUT] * 2
        if connection_breaks:
            checkout.read_executor.submit(lambda: connections["default"].connection.close()).result()
            assert await checkout.submit_attempt(sale, late) == Rejection.SOLD_OUT
            assert checkout.read_executor.submit(checkout.run_read_only_batch, sale, [late]).result()
        restock(sale, 1, note="found one")
        return await checkout.submit_attempt(sale, late)

    assert run_coroutine(run_scenario()).is_new


def test_batch_without_thread_returns_busy(checkout, sale_and_attempts):
    checkout.write_executor.shutdown()
    assert (
        run_coroutine(asyncio.wait_for(submit_all(checkout, *sale_and_attempts), 30)) == [Rejection.BUSY] * 5
    )


def test_blocked_batch_returns_busy_at_timeout(checkout, sale_and_attempts, monkeypatch):
    released = Event()
    monkeypatch.setattr(batcher, "REQUEST_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(batcher, "place_orders", lambda *_, **__: released.wait())
    try:
        assert run_coroutine(submit_all(checkout, *sale_and_attempts)) == [Rejection.BUSY] * 5
    finally:
        released.set()


def test_sales_waiting_for_locks_do_not_block_other_sales(checkout, sale_and_attempts, make_sale):
    sale, (attempt, *_) = sale_and_attempts
    locked_sales = [make_sale() for _ in range(3)]
    checkout.semaphore = asyncio.Semaphore(1)

    async def run_scenario():
        with shared_manager().hold_all(f"product:{each.product_id}" for each in locked_sales):
            waiting = [
                checkout.submit_attempt(each, PurchaseAttempt.from_key(each.pk, attempt.buyer_id, b"key", 1))
                for each in locked_sales
            ]
            assert (await checkout.submit_attempt(sale, attempt)).is_new
            assert not any(future.done() for future in waiting)
        return await asyncio.gather(*waiting)

    assert all(order.is_new for order in run_coroutine(run_scenario()))


def test_failed_batch_returns_busy_and_next_batch_is_processed():
    async def process_batch(requests):
        if "a" in requests:
            raise RedisError
        return requests

    async def run_scenario():
        queue = Batcher("test", process_batch, "busy")
        return [*await asyncio.gather(*map(queue.submit, "ab")), await queue.submit("c")]

    assert run_coroutine(run_scenario()) == ["busy", "busy", "c"]


def test_orders_and_rejections_are_counted_but_retries_are_not(checkout, sale_and_attempts):
    sale, attempts = sale_and_attempts
    checkout.run_locked_batch(sale, attempts)
    checkout.run_read_only_batch(sale, attempts)
    totals = Counter()
    for _sale_id, name, amount in checkout.counters.increments:
        totals[name] += amount
    assert (totals["orders"], totals[Rejection.SOLD_OUT], totals["waits"]) == (3, 4, 1)
