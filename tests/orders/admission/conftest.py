import asyncio
import time

import altcha
import httpx
import pytest
from django.test import Client


@pytest.fixture(autouse=True)
def easy_challenges_and_long_timeouts(monkeypatch):
    monkeypatch.setattr("orders.admission.challenge.COUNTER_RANGE", range(3, 6))
    for deadline in (
        "seckill.api.sale_cache.LOAD_TIMEOUT_SECONDS",
        "orders.checkout.batcher.REQUEST_TIMEOUT_SECONDS",
    ):
        monkeypatch.setattr(deadline, 60)


@pytest.fixture
def advance_clock(monkeypatch):
    """Advance this process's `time.time` by the given number of seconds."""

    def advance(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return advance


@pytest.fixture
def make_signed_in_buyer(make_buyer):
    """Create a buyer whose `headers` are those of a signed-in browser."""

    def make():
        buyer, client, token = make_buyer(), Client(), "a" * 32
        client.force_login(buyer)
        buyer.session_key = client.session.session_key
        buyer.headers = {"Cookie": f"sessionid={buyer.session_key}; csrftoken={token}", "X-CSRFToken": token}
        return buyer

    return make


@pytest.fixture
def solve():
    def build_payload(puzzle):
        puzzle = altcha.Challenge.from_dict(puzzle)
        return altcha.Payload(puzzle, altcha.solve_challenge(puzzle)).to_base64()

    return build_payload


@pytest.fixture
def router():
    from seckill.api.routes import ApiRouter

    router = ApiRouter(fallback_app=None)
    router.buyer_routes.pass_limiter.limit = 10_000
    return router


@pytest.fixture
def send_requests(router):
    """Send concurrent requests to `router` in this process, where a test can patch the settings and clock."""

    from tests.purchase_helpers import run_coroutine

    def send(method, sale, route, requests):
        async def gather_responses():
            client = httpx.AsyncClient(transport=httpx.ASGITransport(router))
            url = f"http://localhost/api/sales/{sale.slug}/{route}"
            return await asyncio.gather(*(client.request(method, url, **request) for request in requests))

        router.sale_cache.entries.clear()
        return run_coroutine(gather_responses())

    return send
