"""Oversized and slow requests, sent to Nginx and straight to a web server."""

import select
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from orders.admission.passes import issue_pass
from orders.models import Order

pytestmark = pytest.mark.full


@pytest.fixture(params=["nginx", "web"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def purchase_head(make_sale, make_buyer):
    """The request line and headers of a purchase, without the final empty line."""
    sale = make_sale()
    return (
        f"POST /api/sales/{sale.slug}/orders HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: key\r\n"
        f"Authorization: Bearer {issue_pass(sale.pk, make_buyer().pk)}\r\n"
    )


def send_request(server, text):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    with suppress(ConnectionError):  # The server may close the connection before the request is complete.
        client.sendall(text.encode())
    return client


def get_status(server, text):
    with send_request(server, text) as client:
        return int(client.recv(12)[9:])


def build_form_head(path):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n"


def test_purchase_body_is_limited_to_one_kibibyte(server, purchase_head):
    assert get_status(server, f"{purchase_head}Content-Length: 1025\r\n\r\n{'{}':1025}") == 413
    assert (
        get_status(server, f"{purchase_head}Transfer-Encoding: chunked\r\n\r\n401\r\n{'{}':1025}\r\n") == 413
    )
    assert not Order.objects.exists()
    assert get_status(server, f"{purchase_head}Content-Length: 1024\r\n\r\n{'{}':1024}") == 201


def test_content_length_may_have_leading_zeros(web, purchase_head):
    rest = f"Content-Length: {'0' * 5000}2\r\n\r\n{{}}"
    assert get_status(web, purchase_head + rest) == 201
    assert (
        get_status(web, build_form_head("/accounts/login/") + rest) == 403
    )  # The request has no CSRF token.


@pytest.mark.parametrize(("path", "size"), [("/accounts/login/", 300_000), ("/admin/login/", 30_000_000)])
def test_oversized_form_is_rejected_before_body_is_sent(server, path, size):
    assert get_status(server, f"{build_form_head(path)}Content-Length: {size}\r\n\r\n") == 413


def test_oversized_headers_and_urls_are_rejected(server, purchase_head):
    assert get_status(server, f"{purchase_head}Padding: {'x' * 100_000}\r\n\r\n") in (400, 431)
    assert get_status(server, f"GET /{'x' * 100_000} HTTP/1.1\r\nHost: localhost\r\n\r\n") in (414, 431)
    assert not Order.objects.exists()


def test_slow_clients_block_nobody_and_time_out(server, purchase_head):
    unfinished = ["", purchase_head, f"{purchase_head}Content-Length: 20\r\n\r\n{{"]
    unfinished.append(f"{build_form_head('/accounts/login/')}Content-Length: 20\r\n\r\na")
    with ExitStack() as stack:
        slow = [stack.enter_context(send_request(server, text)) for text in unfinished * 50]

        assert get_status(server, "GET /accounts/login/ HTTP/1.1\r\nHost: localhost\r\n\r\n") == 200
        assert get_status(server, f"{purchase_head}\r\n") == 201
        assert not select.select(slow, [], [], 0)[0], "a slow connection ended first"

        deadline = time.monotonic() + 30
        for client in slow:
            assert select.select([client], [], [], max(0, deadline - time.monotonic()))[0]
            with suppress(ConnectionResetError):
                assert client.recv(12)[9:] in (b"", b"400", b"408")
    assert Order.objects.count() == 1
