"""Two faults in which a second sale receives ten times more purchases than the shop can serve."""

import asyncio
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from itertools import cycle

import uvloop

from inventory.models import Sale
from loadtest.drills.constants import CHARGED
from loadtest.drills.context import DrillContext, create_sale_with_buyers
from loadtest.harness import client
from loadtest.harness.responses import RecordedResponse, ResponseLog
from orders.checkout.batcher import MAX_BATCH_SIZE, MAX_QUEUE_SIZE
from seckill.ops.processes import wait_until

FLOOD_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 30
FORM_CONNECTIONS = 1000
# A full queue, one running batch, and one batch to shed.
API_CONNECTIONS = MAX_QUEUE_SIZE + 2 * MAX_BATCH_SIZE
LOCK_HOLD_SECONDS = 4  # The interval between two batches of the flooded server.
MIN_PAYMENTS = 5
IDEMPOTENCY_KEY = "0" * 32
ORDER_URL = re.compile(rb"/orders/(\w+)/")  # In a receipt, or in the form's Location header.


class Flood:
    """Sends `requests`, keyed by pass, in a cycle. Locust on the same machine is too slow for this."""

    def __init__(self, slug: str, requests: Mapping[str, bytes]) -> None:
        self.slug, self.responses = slug, list[RecordedResponse]()
        self._requests = cycle([(client.get_buyer_id(each), request) for each, request in requests.items()])

    def run(self, port: int, connection_count: int) -> ResponseLog:
        async def run_connections() -> None:
            streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(connection_count)]
            deadline = time.time() + FLOOD_SECONDS
            await asyncio.gather(*(self._send_requests(*pair, deadline) for pair in streams))

        uvloop.run(run_connections())
        return ResponseLog(self.responses)

    async def _send_requests(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, deadline: float
    ) -> None:
        with closing(writer), suppress(OSError, EOFError):
            async with asyncio.timeout(FLOOD_SECONDS + RESPONSE_TIMEOUT_SECONDS):
                while (sent_at := time.time()) < deadline:
                    (buyer_id, request), status, number = next(self._requests), 0, None
                    try:
                        status, head, body = await client.send_request(request, reader, writer)
                        number = ORDER_URL.findall(head + body)[0].decode() if status < 400 else None
                    finally:  # Also record a request without a response, so that a hang is detected.
                        fields = status, "flood", sent_at, time.time() - sent_at, number
                        self.responses.append(RecordedResponse(self.slug, buyer_id, IDEMPOTENCY_KEY, *fields))


def flood_form(context: DrillContext) -> Iterator[None]:
    """The HTML form receives ten times more purchases than it can serve."""
    sale, passes = create_sale_with_buyers(4 * FORM_CONNECTIONS, 4 * FORM_CONNECTIONS)
    path, form = f"/sales/{sale.slug}/buy/", f"key={IDEMPOTENCY_KEY}&quantity=1"
    requests = {
        each: client.build_request("POST", path, client.build_browser_headers(each), form) for each in passes
    }
    log = Flood(sale.slug, requests).run(context.deployment.nginx.port, FORM_CONNECTIONS)
    record_flood(context, "form", sale, log)
    yield


def flood_api(context: DrillContext) -> Iterator[None]:
    """The purchase API receives ten times more purchases than it can serve."""
    flooded_server, other_server = context.deployment.web_servers
    other_server.stop()  # Forces the payments onto the flooded server.
    sale, passes = create_sale_with_buyers(API_CONNECTIONS, API_CONNECTIONS)
    flood = Flood(
        sale.slug, {each: client.build_purchase_request(sale.slug, each, IDEMPOTENCY_KEY) for each in passes}
    )
    # No client on this machine can send ten times the batcher's throughput. Reduce that throughput by
    # holding the product lock, as the other servers of a large deployment would.
    locks, lock_name = context.deployment.locks, f"product:{sale.product_id}"
    with ThreadPoolExecutor() as executor:
        with locks.hold(lock_name):
            future = executor.submit(flood.run, flooded_server.port, API_CONNECTIONS)
            wait_until(lambda: flood.responses or future.done(), "the queue to fill")
        while not future.done():
            with locks.hold(lock_name):
                wait([future], LOCK_HOLD_SECONDS)
    record_flood(context, "hot_route", sale, future.result())
    yield
    context.deployment.start_services(other_server)


def record_flood(context: DrillContext, route: str, sale: Sale, flood_log: ResponseLog) -> None:
    context.flood_logs[sale] = flood_log
    context.result.figures[route] = counts = count_outcomes(flood_log, context.load.read_log())
    context.result.problems += [f"{problem}: {counts}" for problem in find_overload_problems(counts)]


def count_outcomes(flood_log: ResponseLog, payment_log: ResponseLog) -> dict[str, int]:
    start = flood_log.started_at
    end = start + FLOOD_SECONDS
    return {
        "asked": len(flood_log.responses),
        "served": sum(each.is_final and each.received_at < end for each in flood_log.responses),
        "shed": sum(each.status == 503 for each in flood_log.responses),
        "orders": len(flood_log.confirmed_orders),
        "payments": sum(
            each.code == CHARGED and start < each.received_at < end for each in payment_log.responses
        ),
    }


def find_overload_problems(counts: Mapping[str, int]) -> Iterator[str]:
    if counts["served"] > counts["asked"] / 10:
        yield "Not a tenfold overload"
    if counts["shed"] < counts["asked"] / 2:
        yield "Less than half of the flood was shed with HTTP 503"
    if not counts["orders"]:
        yield "The flood created no order"
    if counts["payments"] < MIN_PAYMENTS:
        yield f"Fewer than {MIN_PAYMENTS} payments succeeded during the flood"
