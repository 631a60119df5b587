"""Batching: requests queue on the event loop while the previous batch runs in a thread."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, TypeVar

from django.db import close_old_connections, connection
from msgspec import Struct

from inventory.models import Sale, Stock
from orders.checkout.decision import Decision
from orders.checkout.purchase import decide_without_locks, place_orders
from orders.counters import CounterBuffer
from orders.errors import TRANSIENT_ERRORS
from orders.order_locks import RETRY_DELAY_SECONDS
from orders.outcomes import Outcome, PurchaseAttempt, Receipt, Rejection

MAX_QUEUE_SIZE = 5000
MAX_BATCH_SIZE = 1000
REQUEST_TIMEOUT_SECONDS = 5
POLL_INTERVAL_SECONDS = 0.1
# More threads only contend for the GIL; the sales that wait accumulate larger batches.
MAX_CONCURRENT_BATCHES = 2

RequestT = TypeVar("RequestT")
ResultT = TypeVar("ResultT")
log = logging.getLogger(__name__)


class Checkout:
    """The entry point for every purchase in one web process. It keeps one `Batcher` for each sale."""

    def __init__(self, on_orders_placed: Callable[[Sale, Sequence[Receipt]], None]) -> None:
        self.on_orders_placed = on_orders_placed
        self.counters = CounterBuffer()
        self.write_executor = ThreadPoolExecutor(64, "checkout-write")
        self.read_executor = ThreadPoolExecutor(1, "checkout-read")  # It never waits for a lock.
        self.semaphore = asyncio.Semaphore(MAX_CONCURRENT_BATCHES)
        self.batchers: dict[int, Batcher[PurchaseAttempt, Outcome]] = {}
        self.sales: dict[int, Sale] = {}
        self.rejecting_sale_ids: set[int] = set()  # Their last batch created no order.

    def submit_attempt(self, sale: Sale, attempt: PurchaseAttempt) -> asyncio.Future[Outcome]:
        self.sales[sale_id := sale.id] = sale
        if not (batcher := self.batchers.get(sale_id)):
            process_batch = partial(self.process_batch, sale_id)
            batcher = self.batchers[sale_id] = Batcher(
                sale.slug, process_batch, Rejection.BUSY, self.semaphore
            )
        return batcher.submit(attempt)

    async def process_batch(self, sale_id: int, attempts: list[PurchaseAttempt]) -> Sequence[Outcome | None]:
        sale, decision = self.sales[sale_id], None
        if sale_id in self.rejecting_sale_ids:
            loop = asyncio.get_running_loop()
            decision = await loop.run_in_executor(
                self.read_executor, self.run_read_only_batch, sale, attempts
            )
        decision = decision or await run_in_thread(self.write_executor, self.run_locked_batch, sale, attempts)
        if decision.new_orders:
            self.rejecting_sale_ids.discard(sale_id)
        else:
            self.rejecting_sale_ids.add(sale_id)
        return decision.outcomes

    def run_locked_batch(self, sale: Sale, attempts: list[PurchaseAttempt]) -> Decision:
        try:
            decision = place_orders(sale, attempts)
        except Stock.DoesNotExist:
            return Decision([Rejection.NOT_FOUND] * len(attempts))
        self.counters.count_batch(sale.pk, decision.outcomes, len(decision.new_orders))
        self.counters.count_lock_wait(sale.pk, decision.lock_wait_seconds)
        if decision.new_orders:
            self.on_orders_placed(sale, decision.new_orders)
            if not sale.rehearsal:
                log.info("%s: orders placed: %s", sale, " ".join(each.number for each in decision.new_orders))
        return decision

    def run_read_only_batch(self, sale: Sale, attempts: list[PurchaseAttempt]) -> Decision | None:
        """The thread keeps its connection, because a pool checkout would cost as much as the batch."""
        try:
            if decision := decide_without_locks(sale, attempts):
                self.counters.count_batch(sale.pk, decision.outcomes)
            return decision
        except Exception:  # The idle connection may be broken. The locked batch reports any other error.
            connection.close()
            return None

    async def drain(self) -> None:
        """Wait for every queued attempt, including those whose clients have disconnected."""
        await asyncio.gather(*[batcher.task for batcher in self.batchers.values() if batcher.task])


class PendingRequest(Struct, gc=False):
    request: Any
    deadline: float
    future: asyncio.Future[Any]


class Batcher(Generic[RequestT, ResultT]):
    """Pass queued requests to `process_batch`, one batch at a time and in arrival order.

    `process_batch` returns one result for each request; None puts the request back at the head of the
    queue. A request gets `busy_result` if the queue is full, its batch raises, or it times out.
    """

    def __init__(
        self,
        name: str,
        process_batch: Callable[[list[RequestT]], Awaitable[Sequence[ResultT | None]]],
        busy_result: ResultT,
        semaphore: asyncio.Semaphore | None = None,
    ) -> None:
        self.name, self.process_batch, self.busy_result = name, process_batch, busy_result
        self.semaphore = semaphore or asyncio.Semaphore()
        self.queue: deque[PendingRequest] = deque()
        self.task: asyncio.Task[None] | None = None

    def submit(self, request: RequestT) -> asyncio.Future[ResultT]:
        # The first request starts a batch at once; no timer waits for more.
        self.task = self.task or asyncio.create_task(self.process_queue())
        future: asyncio.Future[ResultT] = self.task.get_loop().create_future()
        if len(self.queue) < MAX_QUEUE_SIZE:
            self.queue.append(PendingRequest(request, time.monotonic() + REQUEST_TIMEOUT_SECONDS, future))
        else:
            future.set_result(self.busy_result)
        return future

    async def process_queue(self) -> None:
        try:
            while self.queue:
                await self.process_next_batch()
        finally:
            self.task = None

    async def process_next_batch(self) -> None:
        # A batch that outlasts POLL_INTERVAL_SECONDS is blocked, usually on a lock, and frees the semaphore.
        async with self.semaphore:
            self.drop_timed_out()
            if not (batch := [self.queue.popleft() for _ in range(min(len(self.queue), MAX_BATCH_SIZE))]):
                return
            job = asyncio.create_task(self.get_results([pending.request for pending in batch]))
            await asyncio.wait([job], timeout=POLL_INTERVAL_SECONDS)
        while not job.done():
            self.drop_timed_out()
            if self.reject_timed_out(batch) == len(batch):
                job.cancel()  # A thread that has started may still commit, so "busy" means "outcome unknown".
                log.error(
                    "%s: a batch of %d timed out after %g s", self.name, len(batch), REQUEST_TIMEOUT_SECONDS
                )
                return
            await asyncio.wait([job], timeout=POLL_INTERVAL_SECONDS)
        deferred = []
        for pending, result in zip(batch, job.result(), strict=True):
            if pending.future.done():
                continue
            if result is None:
                deferred.append(pending)
            else:
                pending.future.set_result(result)
        self.queue.extendleft(reversed(deferred))
        if len(deferred) == len(batch):
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def get_results(self, requests: list[RequestT]) -> Sequence[ResultT | None]:
        try:
            return await self.process_batch(requests)
        except Exception as error:
            is_unexpected = not isinstance(error, TRANSIENT_ERRORS)
            log.error("%s: a batch of %d failed: %r", self.name, len(requests), error, exc_info=is_unexpected)
            return [self.busy_result] * len(requests)

    def drop_timed_out(self) -> None:
        for _ in range(self.reject_timed_out(self.queue)):
            self.queue.popleft()

    def reject_timed_out(self, requests: Iterable[PendingRequest]) -> int:
        """Resolve the requests past their deadline, which form a prefix of `requests`, and count them."""
        now, count = time.monotonic(), 0
        for pending in requests:
            if pending.deadline > now:
                break
            if not pending.future.done():
                pending.future.set_result(self.busy_result)
            count += 1
        return count


async def run_in_thread(executor: Executor, function: Callable[..., ResultT], *arguments: object) -> ResultT:
    """Run `function` in `executor`, then release the thread's database connection, as a request does."""

    def call_function() -> ResultT:
        try:
            return function(*arguments)
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(executor, call_function)
