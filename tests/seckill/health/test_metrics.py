import os
from datetime import timedelta

import httpx
import pytest
from django.utils import timezone
from django_redis import get_redis_connection
from prometheus_client.parser import text_string_to_metric_families

from loadtest.harness.servers import run_redis, run_web_server
from locks.clients import create_redis_client
from orders import counters, lifecycle
from orders.models import Order
from orders.payments.staff import record_payment
from orders.rehearsal import create_test_passes
from seckill.ops.processes import find_free_port, wait_until

BEARER = {"Authorization": "Bearer secret"}


@pytest.fixture(autouse=True)
def metrics_token(settings, db):
    settings.SECKILL_METRICS_TOKEN = "secret"


def scrape_metrics(client):
    """Return each sample's value, keyed by its name and its label values in order of label name."""
    families = text_string_to_metric_families(client.get("/metrics", headers=BEARER).text)
    samples = [sample for family in families for sample in family.samples]
    return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples}


def test_metrics_require_token_and_return_404_if_none_is_set(client, settings):
    assert client.get("/metrics", headers=BEARER).status_code == 200
    response = client.get("/metrics")
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    assert client.get("/metrics", headers={"Authorization": "Bearer sécret"}).status_code == 401
    settings.SECKILL_METRICS_TOKEN = ""
    assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404


def test_metrics_report_stock_revenue_and_expiry_lag(client, make_sale, make_order):
    sale = make_sale(units=10, slug="kettle")
    _unpaid, paid, refunded = (make_order(sale) for _ in range(3))
    for order in paid, refunded:
        record_payment(order, "cash")
    lifecycle.refund_paid_order(refunded, restock=True)
    Order.objects.update(pay_by=timezone.now() - timedelta(hours=1))
    samples = scrape_metrics(client)
    assert [samples["seckill_units", "kettle", state] for state in ("available", "held", "sold")] == [8, 1, 1]
    assert (samples["seckill_revenue", "USD", "kettle"], samples["seckill_refunds_due",]) == (9.9, 1)
    assert samples["seckill_expiry_lag_seconds",] >= 3600
    assert (samples["seckill_alive", "beat"], samples["seckill_redis_up",]) == (0, 1)


def test_lock_waits_are_a_histogram(client, make_sale):
    sale = make_sale(slug="kettle")
    buffer = counters.CounterBuffer()
    get_redis_connection().delete(counters.get_counter_key(sale.pk))
    for seconds in 0.001, 0.02, 4:
        buffer.count_lock_wait(sale.pk, seconds)
    buffer.flush(0)
    samples, name = scrape_metrics(client), "seckill_lock_wait_seconds"
    assert [samples[f"{name}_bucket", bound, "kettle"] for bound in ("0.001", "2.5", "+Inf")] == [1, 2, 3]
    assert samples[f"{name}_sum", "kettle"] == 4.021


def test_metrics_report_stock_and_redis_down_during_outage(client, make_sale, monkeypatch):
    make_sale(units=10, slug="kettle")
    monkeypatch.setattr(
        counters, "get_redis_connection", lambda: create_redis_client(f"redis://127.0.0.1:{find_free_port()}")
    )
    samples = scrape_metrics(client)
    assert (samples["seckill_redis_up",], samples["seckill_units", "kettle", "available"]) == (0, 10)


@pytest.mark.full
def test_each_server_reports_totals_of_all_servers(make_sale):
    sale = make_sale(units=5, slug="kettle", rehearsal=True)
    expected = {
        ("seckill_orders_total", "kettle"): 5,
        ("seckill_refusals_total", "sold_out", "kettle"): 7,
        ("seckill_refusals_total", "bad_pass", "kettle"): 2,
    }
    with run_redis() as redis:
        environment = {**os.environ, "REDIS_URL": redis.url, "SECKILL_METRICS_TOKEN": "secret"}
        with run_web_server(environment, workers=2) as first, run_web_server(environment) as second:
            clients = [httpx.Client(base_url=one.url, timeout=30, trust_env=False) for one in (first, second)]
            for index, signed in enumerate([*create_test_passes(sale, 12), "forged", "forged"]):
                headers = {"Authorization": f"Bearer {signed}", "Idempotency-Key": "k", "Connection": "close"}
                clients[index % 2].post("/api/sales/kettle/orders", headers=headers)
            for client in clients:
                wait_until(
                    lambda client=client: expected.items() <= scrape_metrics(client).items(), "the counts"
                )
