"""Counters of orders, rejections and lock waits: buffered in memory and added to Redis once a second.

They serve monitoring only. If Redis is unavailable, the increments are dropped and no request fails.
"""

import logging
import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django_redis import get_redis_connection
from redis import RedisError

from orders.outcomes import Outcome, Rejection

# The counter names, in addition to one for each Rejection and one for each of WAIT_BUCKETS.
ORDERS, WAITS, WAITED_US = "orders", "waits", "waited_us"
WAIT_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, float("inf"))
LAST_SECOND = "last_second"  # A field of a sale's totals: the Unix time of its last increment.
LATEST_SECONDS = 120  # How many per-second hashes a sale keeps.
PER_SECOND_TTL_SECONDS = 3600
TOTALS_TTL_SECONDS = 30 * 24 * 3600

log = logging.getLogger(__name__)


class CounterBuffer:
    def __init__(self) -> None:
        # (sale id, counter name, amount). A deque's append and popleft are atomic, so no lock is needed.
        self.increments: deque[tuple[int, str, int]] = deque(maxlen=200_000)

    def count_rejection(self, sale_id: int, rejection: Rejection) -> None:
        self.increments.append((sale_id, rejection, 1))

    def count_batch(self, sale_id: int, outcomes: Iterable[Outcome | None], order_count: int = 0) -> None:
        rejections = Counter([outcome for outcome in outcomes if type(outcome) is Rejection])
        self.increments.extend([(sale_id, rejection, count) for rejection, count in rejections.items()])
        if order_count:
            self.increments.append((sale_id, ORDERS, order_count))

    def count_lock_wait(self, sale_id: int, seconds: float) -> None:
        bucket = get_wait_bucket_name(WAIT_BUCKETS[bisect_left(WAIT_BUCKETS, seconds)])
        microseconds = round(seconds * 1e6)
        self.increments.extend(
            [(sale_id, WAITS, 1), (sale_id, WAITED_US, microseconds), (sale_id, bucket, 1)]
        )

    @contextmanager
    def run_flush_thread(self) -> Iterator[None]:
        """Flush at the end of each second, and once more when the block exits."""
        stop = threading.Event()

        def flush_until_stopped() -> None:
            while not stop.is_set():
                second = int(time.time())
                stop.wait(second + 1 - time.time())
                self.flush(second)

        thread = threading.Thread(target=flush_until_stopped, name="counters", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def flush(self, second: int) -> None:
        counts_by_sale: dict[int, Counter[str]] = defaultdict(Counter)
        for _ in range(len(self.increments)):
            sale_id, name, amount = self.increments.popleft()
            counts_by_sale[sale_id][name] += amount
        pipeline = get_redis_connection().pipeline()
        for sale_id, counts in counts_by_sale.items():
            totals_key, second_key = get_counter_key(sale_id), get_counter_key(sale_id, second)
            pipeline.hset(totals_key, LAST_SECOND, str(second))
            pipeline.delete(get_counter_key(sale_id, second - LATEST_SECONDS))
            for key, ttl in (totals_key, TOTALS_TTL_SECONDS), (second_key, PER_SECOND_TTL_SECONDS):
                for name, amount in counts.items():
                    pipeline.hincrby(key, name, amount)
                pipeline.expire(key, ttl)
        try:
            pipeline.execute()
        except RedisError as error:
            log.warning("Dropped the counter increments of one second: %r", error)


def get_wait_bucket_name(upper_bound: float) -> str:
    return f"waits:{upper_bound}"


def get_counter_key(sale_id: int, second: int | str = "total") -> str:
    return f"tally:{sale_id}:{second}"


def clear_counters() -> None:
    """Delete every sale's counters."""
    client = get_redis_connection()
    for key in client.scan_iter("tally:*", count=1000):
        client.delete(key)


def get_totals(sale_ids: Iterable[int]) -> list[Counter[str]]:
    """Return each sale's counters, summed over all processes."""
    return read_counters(get_counter_key(sale_id) for sale_id in sale_ids)


def get_counts_by_second(sale_id: int, seconds: Iterable[int]) -> list[Counter[str]]:
    return read_counters(get_counter_key(sale_id, second) for second in seconds)


def read_counters(keys: Iterable[str]) -> list[Counter[str]]:
    pipeline = get_redis_connection().pipeline(transaction=False)
    for key in keys:
        pipeline.hgetall(key)
    return [Counter({name.decode(): int(count) for name, count in row.items()}) for row in pipeline.execute()]
