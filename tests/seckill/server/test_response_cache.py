import asyncio
import itertools

import pytest
from django.core.wsgi import get_wsgi_application

from seckill.server import gateway, response_cache
from tests.seckill.server.test_gateway import make_asgi_client

PUBLIC = [("Cache-Control", "public, max-age=2")]


@pytest.fixture(autouse=True)
def long_ttl(monkeypatch):
    monkeypatch.setattr(response_cache, "TTL_SECONDS", 600)


def make_counting_client(status="200 OK", headers=PUBLIC, padding=0):
    """The application responds to each request with the next integer."""
    numbers = itertools.count(1)

    def handle_request(environ, start_response):
        start_response(status, headers)
        return [b" " * padding, b"%d" % next(numbers)]

    return make_asgi_client(handle_request)


def get_number(client, path="/sales/pot/", method="GET", **request):
    return int(asyncio.run(client.request(method, path, **request)).text)


def test_queued_requests_share_one_cached_response():
    async def get_pages(client):
        pages = [client.get("/sales/pot/", headers={"Cookie": f"sessionid={n}"}) for n in range(50)]
        return {int(page.text) for page in await asyncio.gather(*pages)}

    assert max(asyncio.run(get_pages(make_counting_client()))) <= gateway.BULKHEADS[-1][1]


@pytest.mark.parametrize(
    "other",
    [
        {"path": "/sales/pan/"},
        {"path": "/sales/pot/?lang=en"},
        {"path": "https://localhost/sales/pot/"},
        {"method": "POST"},
        {"headers": {"Host": "example.com"}},
        {"headers": {"Accept-Language": "zh"}},
        {"headers": {"Cookie": "a=b; django_language=en"}},
        {"headers": {"If-None-Match": '"a"'}},
    ],
)
def test_request_with_different_cache_key_misses(other):
    client = make_counting_client()
    assert [get_number(client), get_number(client, **other), get_number(client)] == [1, 2, 1]


@pytest.mark.parametrize(
    "response",
    [
        {"headers": [("Cache-Control", "private, no-store")]},
        {"headers": [*PUBLIC, ("Set-Cookie", "a=b")]},
        {"status": "206 Partial Content"},
        {"padding": response_cache.MAX_RESPONSE_BYTES},
    ],
)
def test_private_partial_or_large_response_is_not_cached(response):
    client = make_counting_client(**response)
    assert [get_number(client), get_number(client)] == [1, 2]


@pytest.mark.parametrize("limit_name", ["TTL_SECONDS", "MAX_ENTRIES"])
def test_cache_is_limited_by_age_and_entry_count(monkeypatch, limit_name):
    monkeypatch.setattr(response_cache, limit_name, 0)
    client = make_counting_client()
    assert [get_number(client), get_number(client)] == [1, 2]


def test_sale_page_home_page_and_script_reach_django_once(make_sale):
    django, served = get_wsgi_application(), []
    client = make_asgi_client(
        lambda environ, start: served.append(environ["PATH_INFO"]) or django(environ, start)
    )
    paths = ["/", make_sale().get_absolute_url(), "/static/shop/sale.js"]
    for path in paths:
        first, second = (asyncio.run(client.get(path)) for _ in range(2))
        assert (second.status_code, second.headers, second.text) == (200, first.headers, first.text)
    assert served == paths
