import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest
from django.conf import settings

from loadtest.harness.proxy import run_proxy
from orders.admission.passes import issue_pass
from orders.models import Order
from seckill.ops.processes import find_free_port

pytestmark = pytest.mark.full


def post_order(url, sale, buyer):
    headers = {"Authorization": f"Bearer {issue_pass(sale.pk, buyer.pk)}", "Idempotency-Key": "key"}
    return httpx.post(f"{url}/api/sales/{sale.slug}/orders", headers=headers, trust_env=False, timeout=30)


def test_static_files_and_pictures_need_no_web_server(run_nginx):
    (settings.MEDIA_ROOT / "products").mkdir(parents=True, exist_ok=True)
    (settings.MEDIA_ROOT / "products/kettle.png").write_bytes(b"picture")
    with run_nginx(find_free_port()) as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        style, picture = http.get("/static/admin/css/base.css"), http.get("/media/products/kettle.png")
    assert (style.status_code, style.headers["content-encoding"]) == (200, "gzip")
    assert (picture.content, picture.headers["content-type"]) == (b"picture", "image/png")
    assert "sandbox" in picture.headers["content-security-policy"]


@pytest.mark.parametrize("path", ["/static../secret-key", "/media/%2e%2e/secret-key", "/static/admin/"])
def test_other_data_files_are_not_served(nginx_client, path):
    assert str(settings.SECRET_KEY) == (settings.DATA_DIR / "secret-key").read_text()
    assert nginx_client.get(path).status_code in (403, 404)


def test_status_is_cached_for_one_second_with_current_server_time(nginx_client, make_sale):
    path, cache_times = f"/api/sales/{make_sale().slug}", set()
    started, request_count = time.monotonic(), 0
    while len(cache_times) < 3:
        before = datetime.now(UTC)
        status = nginx_client.get(path, params={"ignored": request_count}).json()
        assert before - timedelta(seconds=0.01) <= datetime.fromisoformat(status["server_time"])
        assert datetime.fromisoformat(status["server_time"]) <= datetime.now(UTC)
        assert before - datetime.fromisoformat(status["copied_at"]) < timedelta(seconds=1.01)
        cache_times.add(status["copied_at"])
        request_count += 1
    assert len(cache_times) <= time.monotonic() - started + 2 < request_count


def test_sale_page_is_cached_per_language_and_draft_is_not(run_nginx, web, make_sale, make_buyer, client):
    page, draft = make_sale().get_absolute_url(), make_sale(published=False).get_absolute_url()
    client.force_login(make_buyer(is_staff=True))
    staff = {"Cookie": f"sessionid={client.session.session_key}"}
    with (
        run_proxy(web.port) as proxy,
        run_nginx(proxy.port) as proxy_server,
        httpx.Client(base_url=proxy_server.url, trust_env=False, timeout=30) as http,
    ):
        upstream_requests = []
        proxy.lose_reply_if = upstream_requests.append
        for language in ["en", "zh-hans"] * 20:
            assert f'lang="{language}"' in http.get(page, headers={"Accept-Language": language}).text
        assert len(upstream_requests) < 20
        assert http.get(draft, headers=staff).status_code == 200
        assert http.get(draft).status_code == 404


def test_unknown_host_is_accepted_only_for_health_check(nginx_client):
    assert nginx_client.get("/healthz", headers={"Host": "balancer.invalid"}).status_code == 200
    assert nginx_client.get("/", headers={"Host": "balancer.invalid"}).status_code == 400


@pytest.mark.parametrize(
    ("accept_language", "language"), [("zh-CN,en", "zh-hans"), ("en,zh", "en"), ("fr", "en")]
)
def test_upstream_outage_returns_localized_503_page(run_nginx, accept_language, language):
    headers = {"Accept": "text/html,*/*", "Accept-Language": accept_language}
    with run_nginx(find_free_port()) as server:
        page = httpx.post(f"{server.url}/accounts/login/", headers=headers, trust_env=False)
    assert (page.status_code, page.headers["content-type"]) == (503, "text/html; charset=utf-8")
    assert f'lang="{language}"' in page.text


def test_upstream_outage_returns_503_with_retry_after(run_nginx, make_sale, make_buyer):
    with run_nginx(find_free_port(), find_free_port()) as server:
        response = post_order(server.url, make_sale(), make_buyer())
    assert (response.status_code, response.json()["code"], response.headers["retry-after"]) == (
        503,
        "busy",
        "1",
    )
    assert response.headers["content-type"] == "application/problem+json"


def test_purchase_retried_on_next_upstream_creates_one_order(run_nginx, web, make_sale, make_buyer):
    sale = make_sale()
    with run_proxy(web.port) as failing_proxy, run_nginx(failing_proxy.port, web.port) as proxy_server:
        failing_proxy.lose_next_reply(b"POST")
        statuses = sorted(post_order(proxy_server.url, sale, make_buyer()).status_code for _ in range(2))
    assert (failing_proxy.replies_lost, statuses) == (1, [200, 201])
    assert Order.objects.filter(sale=sale).count() == 2


class ForwardedHeaderEcho(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.send_header("Client", f"{self.headers['X-Forwarded-For']} {self.headers['X-Forwarded-Proto']}")
        self.end_headers()


@pytest.mark.parametrize(
    ("balancers", "client"), [([], "127.0.0.1 http"), (["127.0.0.0/8"], "203.0.113.9 https")]
)
def test_forwarded_headers_apply_only_from_trusted_balancer(run_nginx, balancers, client):
    forwarded_headers = {"X-Forwarded-For": "198.51.100.1, 203.0.113.9", "X-Forwarded-Proto": "https"}
    with HTTPServer(("127.0.0.1", 0), ForwardedHeaderEcho) as echo:
        Thread(target=echo.handle_request, daemon=True).start()
        with run_nginx(echo.server_port, balancers=balancers) as proxy_server:
            assert (
                httpx.get(proxy_server.url, headers=forwarded_headers, trust_env=False).headers["client"]
                == client
            )
