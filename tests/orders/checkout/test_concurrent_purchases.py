"""Concurrent purchases over HTTP at two servers, checked against the stored orders."""

import asyncio
import json
import os
import random
from collections import Counter
from functools import partial
from itertools import cycle

import httpx
import pytest

from inventory.models import Sale, Stock
from loadtest.harness.client import build_purchase_request, fetch_response
from loadtest.harness.servers import run_web_server
from orders.rehearsal import create_test_passes
from orders.reports.audit import audit_sales
from seckill.ops.processes import find_free_port
from tests.purchase_helpers import buy_with_retries, post_order, run_concurrently, run_coroutine


@pytest.fixture(scope="module")
def other_server(django_db_setup):
    with run_web_server(os.environ) as server:
        yield server


@pytest.fixture
def buy_concurrently(http, other_server):
    """Send one request for each (buyer, key) concurrently, alternating between the two servers."""
    with httpx.Client(base_url=other_server.url, timeout=30, trust_env=False) as other:
        yield lambda sale, requests: run_concurrently(
            *[
                partial(buy_with_retries, (http, other)[n % 2], sale, *request)
                for n, request in enumerate(requests)
            ]
        )


def count_codes(responses):
    return Counter(response.json().get("code", response.status_code) for response in responses)


@pytest.mark.parametrize(("units", "buyer_count"), [(1, 50), (10, 2), (37, 90)])
def test_confirmed_orders_match_stored_orders(buy_concurrently, make_sale, make_buyer, units, buyer_count):
    sale, buyers, sold = make_sale(units), [make_buyer() for _ in range(buyer_count)], min(units, buyer_count)
    responses = buy_concurrently(sale, [(buyer, "key") for buyer in buyers])
    assert count_codes(responses) == Counter({201: sold, "sold_out": buyer_count - sold})
    confirmed = {
        (a.json()["number"], buyer.pk) for a, buyer in zip(responses, buyers, strict=True) if a.is_success
    }
    assert confirmed == set(sale.orders.values_list("number", "buyer"))
    assert Stock.objects.get(sale=sale).available == units - sold


def test_concurrent_duplicates_create_one_order(buy_concurrently, make_sale, make_buyer):
    sale = make_sale(limit_per_buyer=10)
    responses = buy_concurrently(sale, [(make_buyer(), "same")] * 8)
    assert count_codes(responses) == {201: 1, 200: 7}
    assert {response.json()["number"] for response in responses} == {sale.orders.get().number}


def test_one_buyer_with_many_keys_stays_within_limit(buy_concurrently, make_sale, make_buyer):
    sale, buyer = make_sale(limit_per_buyer=2), make_buyer()
    assert count_codes(buy_concurrently(sale, [(buyer, f"key-{n}") for n in range(8)])) == {
        201: 2,
        "limit_reached": 6,
    }
    assert sale.orders.count() == 2


def test_retry_after_sell_out_returns_original_order(buy_concurrently, make_sale, make_buyer):
    sale, winner = make_sale(units=1), make_buyer()
    [first_response] = buy_concurrently(sale, [(winner, "key")])
    assert count_codes(buy_concurrently(sale, [(make_buyer(), "key") for _ in range(6)])) == {"sold_out": 6}
    for retry in buy_concurrently(sale, [(winner, "key")] * 2):
        assert (retry.status_code, retry.json()) == (200, first_response.json())


def test_purchase_returns_busy_and_creates_no_order_when_redis_is_unavailable(make_sale, make_buyer):
    sale, environment = make_sale(), {**os.environ, "REDIS_URL": f"redis://127.0.0.1:{find_free_port()}/0"}
    with (
        run_web_server(environment) as server,
        httpx.Client(base_url=server.url, timeout=30, trust_env=False) as client,
    ):
        response = post_order(client, sale, make_buyer())
    assert (response.status_code, response.json()["code"], response.headers["Retry-After"]) == (
        503,
        "busy",
        "1",
    )
    assert not sale.orders.exists()


@pytest.mark.full
def test_400_buyers_with_three_variants_each_buy_exactly_the_stock(web, other_server, make_sale):
    names, rng = [str(size) for size in range(35, 47)], random.Random(0)
    sale = make_sale(dict.fromkeys(names, 10), rehearsal=True)
    passes, server_urls = create_test_passes(sale, 400), cycle([web.url, other_server.url])
    # A buyer's three requests have different keys, and reach both servers.
    requests = [
        (next(server_urls), build_purchase_request(sale.slug, signed_pass, f"key-{name}", name))
        for signed_pass in passes
        for name in rng.sample(names, 3)
    ]

    async def fetch_outcome(semaphore, url, request):
        async with semaphore:
            while (response := await fetch_response(url, request)).status in (429, 503):
                await asyncio.sleep(0.1)
        return json.loads(response.body)

    async def fetch_outcomes():
        semaphore = asyncio.Semaphore(600)  # Below the usual limit of 1,024 file descriptors.
        return await asyncio.gather(*(fetch_outcome(semaphore, *request) for request in requests))

    outcomes = run_coroutine(fetch_outcomes())
    assert {outcome.get("code") for outcome in outcomes} == {None, "sold_out", "limit_reached"}
    confirmed = [(outcome["number"], outcome["variant"]) for outcome in outcomes if "number" in outcome]
    assert sorted(confirmed) == sorted(sale.orders.values_list("number", "variant"))
    assert Counter(variant for _number, variant in confirmed) == dict.fromkeys(names, 10)
    assert len(set(sale.orders.values_list("buyer"))) == 120
    assert not audit_sales(Sale.objects.all())
