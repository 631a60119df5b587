import threading
import time

import pytest
from django_redis import get_redis_connection

from locks.clients import create_redis_client
from orders import counters
from orders.outcomes import Rejection
from seckill.ops.processes import find_free_port


@pytest.fixture
def buffer():
    return counters.CounterBuffer()


@pytest.fixture
def sale(make_sale):
    sale = make_sale(units=2)
    get_redis_connection().delete(counters.get_counter_key(sale.pk))
    return sale


def test_concurrent_increments_and_flushes_lose_no_count(buffer, sale):
    def count_rejections():
        for _ in range(20_000):
            buffer.count_rejection(sale.pk, Rejection.TOO_FAST)

    threads = [threading.Thread(target=count_rejections) for _ in range(4)]
    for thread in threads:
        thread.start()
    while buffer.increments or any(thread.is_alive() for thread in threads):
        buffer.flush(int(time.time()))
    buffer.flush(int(time.time()))
    assert counters.get_totals([sale.pk])[0][Rejection.TOO_FAST] == 80_000


def test_every_key_expires(buffer, sale):
    buffer.count_lock_wait(sale.pk, 0.01)
    buffer.flush(7)
    assert all(
        get_redis_connection().ttl(key) > 0
        for key in (counters.get_counter_key(sale.pk), counters.get_counter_key(sale.pk, 7))
    )


def test_only_latest_seconds_are_kept(buffer, sale):
    seconds = range(1000, 1200)
    for second in seconds:
        buffer.count_rejection(sale.pk, Rejection.TOO_FAST)
        buffer.flush(second)
    is_stored = [bool(counts) for counts in counters.get_counts_by_second(sale.pk, seconds)]
    assert is_stored == [False] * 80 + [True] * 120
    assert counters.get_totals([sale.pk])[0][Rejection.TOO_FAST] == 200


def test_increments_are_dropped_without_error_when_redis_is_unavailable(buffer, sale, monkeypatch, caplog):
    monkeypatch.setattr(
        counters, "get_redis_connection", lambda: create_redis_client(f"redis://127.0.0.1:{find_free_port()}")
    )
    with buffer.run_flush_thread():
        buffer.count_rejection(sale.pk, Rejection.TOO_FAST)
    assert "Dropped the counter increments" in caplog.text
    assert not buffer.increments
