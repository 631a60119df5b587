import asyncio
import os
import threading
from unittest.mock import patch

import httpx
import pytest
from django.core.wsgi import get_wsgi_application
from django.test import Client

from loadtest.harness.servers import run_web_server
from orders.models import OrderStatus
from seckill.server import gateway


def make_asgi_client(wsgi_application, **options):
    transport = httpx.ASGITransport(gateway.Gateway(wsgi_application))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost", **options)


def echo_request(environ, start_response):
    start_response("200 OK", [])
    return [b"%d %b" % (len(environ["wsgi.input"].read()), environ.get("HTTP_X_NAME", "").encode())]


async def generate_chunks(size):
    yield b"x" * size


@pytest.mark.parametrize(
    ("path", "size", "status"),
    [
        ("/", gateway.MAX_BODY_BYTES, 200),
        ("/", gateway.MAX_BODY_BYTES + 1, 413),
        ("/admin/", gateway.MAX_BODY_BYTES + 1, 200),
        ("/admin/", gateway.MAX_UPLOAD_BYTES + 1, 413),
    ],
)
def test_body_size_is_limited(path, size, status):
    assert asyncio.run(make_asgi_client(echo_request).post(path, content=b"x" * size)).status_code == status


def test_chunked_body_reaches_django_and_is_limited():
    assert asyncio.run(make_asgi_client(echo_request).post("/", content=generate_chunks(5))).text == "5 "
    too_large = generate_chunks(gateway.MAX_BODY_BYTES + 1)
    assert asyncio.run(make_asgi_client(echo_request).post("/", content=too_large)).status_code == 413


def test_header_with_underscore_is_dropped():
    assert (
        asyncio.run(make_asgi_client(echo_request).get("/", headers={"X-Name": "a", "X_Name": "b"})).text
        == "0 a"
    )


def saturate_path(path, requests, other_paths=(), **options):
    """POST to a blocked `path`, GET `other_paths` after the first 503, and return both lists of statuses."""
    released = threading.Event()

    def handle_request(environ, start_response):
        if environ["PATH_INFO"] == path:
            released.wait(10)
        return echo_request(environ, start_response)

    async def run_scenario():
        client = make_asgi_client(handle_request)
        tasks = [asyncio.create_task(client.post(path, **options)) for _ in range(requests)]
        await next(asyncio.as_completed(tasks))
        other_statuses = [(await client.get(other)).status_code for other in other_paths]
        released.set()
        return sorted(response.status_code for response in await asyncio.gather(*tasks)), other_statuses

    return asyncio.run(run_scenario())


def test_request_returns_503_after_queue_timeout(monkeypatch):
    monkeypatch.setattr(gateway, "QUEUE_TIMEOUT_SECONDS", 0.05)
    threads = gateway.BULKHEADS[-1][1]
    assert saturate_path("/", threads + 1)[0] == [200] * threads + [503]


@pytest.mark.parametrize(("path", "status"), [("/admin/login/", 200), ("/admin/orders/", 503)])
def test_admin_login_flood_blocks_neither_staff_nor_health_checks(monkeypatch, path, status):
    monkeypatch.setattr(gateway, "QUEUE_TIMEOUT_SECONDS", 0.05)
    assert saturate_path(path, 10, ["/admin/", "/healthz"])[1] == [status, status]


def test_queued_uploads_are_limited(monkeypatch):
    monkeypatch.setattr(gateway, "QUEUE_TIMEOUT_SECONDS", 120)
    max_count, upload = gateway.MAX_UPLOADS, b"x" * (gateway.MAX_BODY_BYTES + 1)
    assert saturate_path("/admin/", max_count + 1, content=upload)[0] == [200] * max_count + [503]


@patch.object(gateway, "QUEUE_TIMEOUT_SECONDS", 120)
def run_during_overload(send_requests, **options):
    """Fill the default bulkhead with purchase forms that block until `send_requests` returns."""
    django, released = get_wsgi_application(), threading.Event()

    def handle_request(environ, start_response):
        if environ["PATH_INFO"].endswith("/buy/"):
            released.wait()
            return echo_request(environ, start_response)
        return django(environ, start_response)

    async def run_scenario():
        client, max_count = (
            make_asgi_client(handle_request, follow_redirects=True, **options),
            gateway.BULKHEADS[-1][-1],
        )
        tasks = [asyncio.create_task(client.post("/sales/a/buy/")) for _ in range(max_count + 1)]
        try:
            shed = await next(asyncio.as_completed(tasks))
            assert (shed.status_code, shed.json()["code"], shed.headers["retry-after"]) == (503, "busy", "1")
            result = await send_requests(client)
        finally:
            released.set()
        assert [response.status_code for response in await asyncio.gather(*tasks)].count(200) == max_count
        assert (await client.post("/sales/a/buy/")).status_code == 200
        return result

    return asyncio.run(run_scenario())


@pytest.mark.parametrize("has_own_bulkhead", [True, False])
def test_buyer_can_pay_while_sale_pages_are_overloaded(make_sale, make_order, monkeypatch, has_own_bulkhead):
    if not has_own_bulkhead:
        monkeypatch.setattr(gateway, "BULKHEADS", gateway.BULKHEADS[-1:])
    order, winner = make_order(make_sale(requires_delivery=False)), Client()
    winner.force_login(order.buyer)
    token = "a" * 32

    async def pay_order(client):
        found = order.number in (await client.get("/orders/")).text
        await client.get(order.get_absolute_url())
        payment_page = await client.post(f"/orders/{order.number}/pay/")
        await client.post(payment_page.url, data={"outcome": "succeed"})
        return found

    cookies = {"sessionid": winner.cookies["sessionid"].value, "csrftoken": token}
    assert run_during_overload(pay_order, cookies=cookies, headers={"X-CSRFToken": token}) == has_own_bulkhead
    order.refresh_from_db()
    assert (order.status == OrderStatus.PAID) == has_own_bulkhead


def test_overloaded_page_request_gets_self_refreshing_503():
    page = run_during_overload(lambda client: client.get("/", headers={"Accept": "text/html"}))
    assert (page.status_code, page.headers["refresh"]) == (503, "5")
    assert "The shop is busy" in page.text


@pytest.mark.full
@pytest.mark.parametrize(
    ("trusted", "status"),
    [("127.0.0.0/8", 200), ("192.0.2.1, 127.0.0.9/8", 200), ("192.0.2.1", 301), ("", 301)],
)
def test_forwarded_headers_apply_only_from_trusted_proxy(db, trusted, status):
    production = {
        "SECKILL_SITE_URL": "https://shop.example.com",
        "SECKILL_SECRET_KEY": "0123456789" * 5,
        "SECKILL_DEMO": "false",
        "EMAIL_URL": "smtp://127.0.0.1:1",
        "SECKILL_TRUSTED_PROXIES": trusted,
    }
    forwarded = {"X-Forwarded-For": "198.51.100.7", "X-Forwarded-Proto": "https"}
    with run_web_server({**os.environ, **production}) as server:
        response = httpx.get(f"{server.url}/accounts/login/", headers=forwarded, trust_env=False)
    assert response.status_code == status  # 301: the request is treated as plain HTTP.
