"""Bots, with and without the waiting room

One visitor in ten is a bot that arrives first and sends its request at the opening, while people take about
a second: without the waiting room, every bot wins. The room shuffles everyone who arrived before the opening,
so the same bots win in proportion to their number.
"""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import cycle
from typing import Any, TypeVar

from django.utils import timezone
from django.utils.translation import gettext_noop

from inventory.models import Sale
from loadtest.harness.client import (
    build_bearer_headers,
    build_browser_headers,
    build_purchase_request,
    build_request,
    fetch_response,
    get_buyer_id,
)
from loadtest.harness.factories import create_open_sale, create_sessions
from loadtest.harness.responses import RecordedResponse, ResponseLog
from loadtest.harness.violations import find_violations
from loadtest.lab.scenario import Counts, Expectation, Scenario, ScenarioRun
from orders.rehearsal import create_test_passes
from seckill.ops.processes import LaunchError

BOT_COUNT, MIN_HUMAN_COUNT = 50, 450
TOLERANCE_UNITS = 15  # Around the bots' expected share: over four standard deviations of a fair draw.
RETRY_DELAY_SECONDS = 0.2
VISITOR_SHARE = gettext_noop("bots in 100 visitors")
SHARE_WITHOUT_ROOM = gettext_noop("in 100 winners without the room")
SHARE_WITH_ROOM = gettext_noop("with it")

ResultT = TypeVar("ResultT")


@dataclass
class Visitor:
    """A signed-in client that requests its own pass, polls the waiting room if there is one, and buys."""

    identity: str  # A test buyer's pass, used only to derive the session key.
    shop_url: str
    reaction_seconds: float  # From the opening to the first request.
    poll_interval_seconds: float
    admission: dict[str, Any] = field(default_factory=dict)  # The last response of /pass or /room.

    async def request_pass(self, slug: str) -> None:
        request = build_request("POST", f"/api/sales/{slug}/pass", build_browser_headers(self.identity))
        _status, self.admission = await self.fetch_json(request)

    async def buy_unit(self, slug: str, opens_at: float) -> RecordedResponse | None:
        """Return None if the sale sold out before this visitor was admitted."""
        await asyncio.sleep(opens_at + self.reaction_seconds - time.time())
        while (ticket := self.admission.get("ticket")) and self.admission["state"] != "all_held":
            request = build_request("GET", f"/api/sales/{slug}/room", build_bearer_headers(ticket))
            _status, self.admission = await self.fetch_json(request)
            if "ticket" in self.admission:
                await asyncio.sleep(self.poll_interval_seconds)
        if not (signed_pass := self.admission.get("pass")):
            return None
        sent_at = time.time()
        status, body = await self.fetch_json(build_purchase_request(slug, signed_pass, "key"))
        buyer_id, code, seconds = (
            get_buyer_id(self.identity),
            body.get("code", "ordered"),
            time.time() - sent_at,
        )
        return RecordedResponse(slug, buyer_id, "key", status, code, sent_at, seconds, body.get("number"))

    async def fetch_json(self, request: bytes) -> tuple[int, dict[str, Any]]:
        while (response := await fetch_response(self.shop_url, request)).status in (429, 503):
            await asyncio.sleep(RETRY_DELAY_SECONDS)
        return response.status, json.loads(response.body)


def compare_sales(run: ScenarioRun) -> Counts:
    units, with_room = run.size.units, run.sales[0]
    without_room = create_open_sale("bots-without-room", units, rehearsal=True)
    passes = create_test_passes(without_room, BOT_COUNT + max(MIN_HUMAN_COUNT, 2 * units))
    create_sessions(without_room, passes)
    generator, urls = random.Random(0), cycle(run.crowd.urls)
    # The bots arrive first, and poll as often as the rate limit allows.
    visitors = [Visitor(each, next(urls), 0, 0.2) for each in passes[:BOT_COUNT]]
    visitors += [Visitor(each, next(urls), generator.uniform(0.5, 1.5), 1) for each in passes[BOT_COUNT:]]
    bot_ids = [get_buyer_id(each) for each in passes[:BOT_COUNT]]
    shares = {VISITOR_SHARE: round(100 * BOT_COUNT / len(visitors))}
    for caption, sale in ((SHARE_WITHOUT_ROOM, without_room), (SHARE_WITH_ROOM, with_room)):
        run.log = run_sale(sale, visitors, run.timeout_seconds, waiting_room=sale == with_room)
        bot_order_count = sale.orders.filter(buyer__in=bot_ids).count()
        if sale == with_room:
            run.record_event("bots win with the room:", bot_order_count)
        else:
            run.record_event("bots win without the room:", bot_order_count)
        shares[caption] = round(100 * bot_order_count / units)
    run.violations = find_violations(run.sales, run.log)
    return replace(run.collect_counts(), extra=shares)


def run_sale(
    sale: Sale, visitors: list[Visitor], timeout_seconds: float, *, waiting_room: bool
) -> ResponseLog:
    row = Sale.objects.filter(pk=sale.pk)
    row.update(waiting_room=waiting_room, opens_at=timezone.now() + timedelta(hours=1))
    run_concurrently((visitor.request_pass(sale.slug) for visitor in visitors), timeout_seconds)
    row.update(opens_at=(opens_at := timezone.now() + timedelta(seconds=1)))
    purchases = (visitor.buy_unit(sale.slug, opens_at.timestamp()) for visitor in visitors)
    return ResponseLog([response for response in run_concurrently(purchases, timeout_seconds) if response])


def run_concurrently(coroutines: Iterable[Awaitable[ResultT]], timeout_seconds: float) -> list[ResultT]:
    async def gather_results() -> list[ResultT]:
        return await asyncio.wait_for(asyncio.gather(*coroutines), timeout_seconds)

    try:
        return asyncio.run(gather_results())
    except (OSError, EOFError) as error:
        raise LaunchError(f"The visitors did not finish: {error!r}") from error


def is_fair(counts: Counts) -> bool:
    share, tolerance = counts.extra[SHARE_WITH_ROOM], 1 + 100 * TOLERANCE_UNITS / counts.units
    is_proportional = abs(share - counts.extra[VISITOR_SHARE]) <= tolerance
    return counts.is_exact and is_proportional and share < counts.extra[SHARE_WITHOUT_ROOM]


scenario = Scenario(
    __doc__, None, Expectation("bots win their share", is_fair, safe=True), compare_sales, min_units=BOT_COUNT
)
