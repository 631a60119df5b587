"""The shop on each backend, through SECKILL_LOCK_URL."""

import os
from collections import Counter
from functools import partial

import httpx
import pytest

import locks
from inventory.models import Sale
from loadtest.harness.servers import run_web_server
from orders.models import Order
from orders.reports.audit import audit_sales
from tests.locks.contenders import run_in_thread
from tests.locks.servers import ALL_BACKENDS
from tests.purchase_helpers import buy_with_retries, run_concurrently


@pytest.mark.full
@pytest.mark.parametrize("launch", ALL_BACKENDS)
def test_two_web_processes_sell_exact_stock(launch, make_sale, make_buyer):
    sale, (first, *other_buyers) = make_sale(units=10), [make_buyer() for _ in range(40)]
    with (
        launch() as group,
        run_web_server({**os.environ, "SECKILL_LOCK_URL": group.url}, workers=2) as web,
        httpx.Client(base_url=web.url, timeout=30, trust_env=False) as http,
    ):
        http.get(f"/api/sales/{sale.slug}").raise_for_status()
        with locks.connect(group.url).hold(f"product:{sale.product_id}"):  # The shop does use this server.
            blocked_purchase = run_in_thread(buy_with_retries, http, sale, first)
            with pytest.raises(TimeoutError):
                blocked_purchase.result(1)
        responses = [
            blocked_purchase.result(),
            *run_concurrently(*(partial(buy_with_retries, http, sale, buyer) for buyer in other_buyers)),
        ]

    assert Counter(response.json().get("code", "ordered") for response in responses) == {
        "ordered": 10,
        "sold_out": 30,
    }
    notified = {response.json()["number"] for response in responses if response.is_success}
    assert notified == set(Order.objects.values_list("number", flat=True))
    assert audit_sales(Sale.objects.all()) == []
