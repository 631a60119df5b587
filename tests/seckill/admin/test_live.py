import re
import time
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from inventory.bulk import insert_rows
from inventory.models import LedgerEntry, LedgerReason, Sale, Stock
from inventory.sales import edit_sale
from locks.clients import create_redis_client
from orders import counters, lifecycle
from orders.admission.waiting_room import RoomPoll, poll_rooms
from orders.models import Order
from orders.outcomes import Rejection
from orders.reports import stored_units
from seckill.admin.sale_actions import Delete
from seckill.health import heartbeat
from seckill.ops.processes import find_free_port
from seckill.tasks.periodic import count_order_units


@pytest.fixture
def read_live_page(make_staff):
    viewer = make_staff("viewer")
    return lambda sale: viewer.get_text(f"/admin/inventory/sale/{sale.pk}/live/")


def test_live_page_shows_stock_and_revenue_at_prices_paid(
    read_live_page, make_sale, make_order, make_paid_order
):
    sale = make_sale(units=1000, price=10, limit_per_buyer=5)
    make_order(sale, quantity=4)
    make_paid_order(sale, quantity=2)
    edit_sale(sale, {"price": 7})
    make_paid_order(sale)
    lifecycle.refund_paid_order(make_paid_order(sale), restock=True)
    assert (
        "Units 1,000 Held, unpaid 4 Paid 3 Available 993 Units in orders 7 Revenue $27.00"
        in read_live_page(sale)
    )


def test_charts_and_rejection_reasons_reflect_counters(read_live_page, make_sale):
    buffer = counters.CounterBuffer()
    sale, now = make_sale(units=600), int(time.time())
    for second, orders in (now - 2, 40), (now - 1, 20):
        buffer.count_batch(sale.pk, [Rejection.LIMIT_REACHED] * 3 + [Rejection.PAUSED], orders)
        buffer.count_lock_wait(sale.pk, 0.002)
        buffer.count_lock_wait(sale.pk, 0.003)
        buffer.flush(second)
    page = read_live_page(sale)
    assert all(peak in page for peak in ("peak 40 Rejections", "peak 4 Mean lock wait", "peak 2.5"))
    assert "Over the limit per buyer 6 Paused 2" in page


def test_rejection_table_lists_every_rejection_code(read_live_page, make_sale):
    buffer, sale = counters.CounterBuffer(), make_sale()
    buffer.count_batch(sale.pk, list(Rejection) * 37)
    buffer.flush(int(time.time()) - 1)
    assert read_live_page(sale).split().count("37") == len(Rejection)


def test_charts_keep_peak_visible_when_idle(read_live_page, make_sale):
    buffer = counters.CounterBuffer()
    sale = make_sale()
    buffer.count_batch(sale.pk, [], 77)
    buffer.flush(int(time.time()) - 600)
    assert "peak 77" in read_live_page(sale)
    assert "Nobody has tried to order since." in read_live_page(sale)
    assert "sold out in \N{EN DASH}" in read_live_page(sale)


def test_sell_out_time_is_projected_then_measured(read_live_page, make_sale, make_order):
    buffer = counters.CounterBuffer()
    sale = make_sale(units=1)
    buffer.count_batch(sale.pk, [], 2)
    buffer.flush(int(time.time()) - 1)
    assert "sold out in 0:00:05" in read_live_page(sale)
    make_order(sale)
    sale.ledger.filter(reason=LedgerReason.ORDERED).update(at=sale.opens_at + timedelta(seconds=83))
    assert "Last unit went after 0:01:23" in read_live_page(sale)
    assert "Opens in 0:" in read_live_page(make_sale(opens_at=timezone.now() + timedelta(minutes=30)))


def test_live_page_shows_beat_and_worker_liveness(read_live_page, make_sale):
    sale = make_sale()
    assert "Beat silent Worker unknown" in read_live_page(sale)
    heartbeat.record_heartbeat("beat")
    assert "Beat alive Worker silent" in read_live_page(sale)
    heartbeat.record_heartbeat("worker")
    assert "Beat alive Worker alive" in read_live_page(sale)


def test_live_page_shows_waiting_room_counts(read_live_page, make_sale):
    sale = make_sale(units=2, waiting_room=True)
    for buyer_id in range(1, 6):
        poll_rooms([RoomPoll(sale.stock, buyer_id, b"nonce", time.time())])
    assert "In the waiting room 3 Admitted, yet to order 2" in read_live_page(sale)


def test_delete_filter_uses_ledger_index(make_sale):
    busy, draft = make_sale(), make_sale(published=False)
    with transaction.atomic():
        insert_rows(LedgerEntry, [{"sale_id": busy.pk, "reason": "ordered", "change": -1}] * 5000)
        connection.cursor().execute("ANALYZE")
        plan = Sale.objects.filter(Delete.get_row_filter(), pk=draft.pk).explain()
        transaction.set_rollback(True)  # The statistics would change other tests' plans.
    assert re.search("Index.* ledger_of_a_sale", plan, re.IGNORECASE), plan


def test_live_page_shows_stock_without_redis(read_live_page, make_sale, monkeypatch):
    sale = make_sale(units=7)
    monkeypatch.setattr(
        counters, "get_redis_connection", lambda: create_redis_client(f"redis://127.0.0.1:{find_free_port()}")
    )
    assert "Available 7" in read_live_page(sale)
    assert "Redis does not answer" in read_live_page(sale)


def insert_order_copies(order, count):
    """Insert order rows without updating the stock counter, as a lost update does."""
    for index in range(count):
        order.pk, order.number = None, f"{order.sale_id}-{index}"
        Order.objects.bulk_create([order])


def test_difference_between_orders_and_counter_is_flagged(
    read_live_page, manager, make_sale, make_order, make_paid_order
):
    sale = make_sale(units=5, limit_per_buyer=2)
    order = make_order(sale, quantity=2)
    lifecycle.refund_paid_order(make_paid_order(sale), restock=False)
    lifecycle.cancel_pending_order(make_order(sale))
    assert "Units in orders 3 Revenue" in read_live_page(sale)
    assert "counter" not in read_live_page(sale) + manager.get_text("/admin/inventory/sale/")

    Stock.objects.update(available=3)
    assert "The counter is wrong. Units in stored orders: 3 of 5." in read_live_page(sale)
    insert_order_copies(order, 3)
    assert "Oversold by 4. Units in stored orders: 9 of 5." in read_live_page(sale)
    assert "3 of 5 left 9 oversold by 4 counter says 2" in manager.get_text("/admin/inventory/sale/")


def test_large_sale_uses_count_from_worker(read_live_page, make_sale, make_order, monkeypatch):
    monkeypatch.setattr(stored_units, "MAX_ORDERS_PER_REQUEST", 2)
    sale = make_sale(units=4)
    orders = [make_order(sale) for _ in range(3)]
    assert "The worker has not counted them yet." in read_live_page(sale)
    count_order_units()
    make_order(sale)  # A later purchase must not appear as a difference from the cached count.
    assert "Units in orders 3 counted at" in read_live_page(sale)
    insert_order_copies(orders[0], 2)
    count_order_units()
    assert "Oversold by 2." in read_live_page(sale)
