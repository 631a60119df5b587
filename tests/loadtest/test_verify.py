import json
import socket
import threading
from collections import Counter
from io import StringIO
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from django.core.management import CommandError, call_command

from loadtest.harness.responses import RecordedResponse, ResponseLog
from loadtest.verify.run import evaluate_responses
from loadtest.verify.templates import RequestTemplate
from orders.rehearsal import create_test_passes
from seckill.ops.processes import find_free_port
from tests.loadtest.example_shop import UNITS, ExampleShop

RESPONSE_STYLES = [("status", []), ("code", ["--success-regex", "秒杀成功"])]


@pytest.fixture
def shop():
    with ExampleShop(0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_verify(url, *options):
    stdout, stderr, exit_status, message = StringIO(), StringIO(), 0, ""
    try:
        call_command("verify", url, "--units", UNITS, "--buyers", 20, *options, stdout=stdout, stderr=stderr)
    except CommandError as error:
        exit_status, message = error.returncode, str(error)
    counts = json.loads(stdout.getvalue()) if "--json" in options else None
    return SimpleNamespace(
        exit_status=exit_status, counts=counts, output=stdout.getvalue() + stderr.getvalue() + message
    )


@pytest.mark.full
@pytest.mark.parametrize(("style", "options"), RESPONSE_STYLES)
def test_racy_endpoint_is_oversold_and_over_limit(shop, style, options):
    # The barrier opens only if all 20 buyers have both requests in flight concurrently.
    shop.wait_between_check_and_write = threading.Barrier(40, timeout=20).wait
    result = run_verify(f"{shop.url}/racy/{style}?user={{buyer}}", "--json", *options)
    assert result.exit_status == 1
    assert result.counts["accepted_count"] == len(shop.orders[f"/racy/{style}"]) == 40
    assert [result.counts[name] for name in ("oversold", "buyers_over_limit", "error_count")] == [30, 20, 0]


@pytest.mark.full
def test_load_generator_failure_is_inconclusive_and_not_a_violation(shop, monkeypatch, tmp_path):
    monkeypatch.setattr("loadtest.verify.run.LOCUSTFILE", tmp_path / "missing.py")
    result = run_verify(f"{shop.url}/correct/status")
    assert result.exit_status == 2
    assert "Locust exited with status" in result.output


@pytest.mark.full
@pytest.mark.parametrize(("style", "options"), RESPONSE_STYLES)
def test_correct_endpoint_passes(shop, style, options):
    result = run_verify(f"{shop.url}/correct/{style}?user={{buyer}}", *options)
    assert result.exit_status == 0
    assert len(shop.orders[f"/correct/{style}"]) == UNITS
    for expected in (
        "10 for 10 units",
        "30 rejected",
        "responses/s",
        "Only responses were checked",
        "Passed",
    ):
        assert expected in result.output


@pytest.mark.full
def test_own_purchase_api_passes(web, make_sale, tmp_path):
    sale, tokens = make_sale(units=UNITS, rehearsal=True), tmp_path / "tokens.txt"
    tokens.write_text("\r\n".join(create_test_passes(sale, 20)) + "\r\n\r\n", "utf-8-sig")
    headers = ["--header", "Authorization: Bearer {token}", "--header", "Idempotency-Key: {key}"]
    result = run_verify(f"{web.url}/api/sales/{sale.slug}/orders", "--tokens", tokens, "--json", *headers)
    assert (result.exit_status, result.counts["accepted_count"], sale.orders.count()) == (0, UNITS, UNITS)


@pytest.mark.full
def test_unmatched_success_status_exits_with_2_and_shows_response(shop):
    result = run_verify(f"{shop.url}/correct/code?user={{buyer}}", "--success-status", "201,302", "--json")
    assert (result.exit_status, result.counts["accepted_count"]) == (2, 0)
    assert "HTTP 200" in result.output


@pytest.mark.full
def test_closed_port_exits_with_2_and_counts_errors():
    result = run_verify(f"http://127.0.0.1:{find_free_port()}/", "--json")
    assert (result.exit_status, result.counts["error_count"]) == (2, 20)
    assert "Connection refused" in result.output


@pytest.mark.full
def test_requests_have_distinct_keys_and_send_no_stored_cookie(shop):
    requests, indexes = [], count()

    def record_request(request):
        requests.append((request.command, request.path, request.headers["Cookie"], request.body))
        return [302, 503, 409, 409][min(next(indexes), 3)], ""

    shop.handle_purchase = record_request
    options = ["--method", "get", "--body", "key={key}", "--at-once", 1, "--limit-per-buyer", 2]
    result = run_verify(f"{shop.url}/{{buyer}}", *options, "--success-status", 302, "--json")

    assert Counter(each[:3] for each in requests) == {("GET", f"/{buyer}", None): 3 for buyer in range(1, 21)}
    assert len({each[3] for each in requests}) == 60
    assert [result.counts[name] for name in ("accepted_count", "error_count", "unsold")] == [1, 1, 8]
    assert result.exit_status == 1


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["accepted", "accepted", "rejected"], (0, 0)),
        (["accepted", "accepted", "accepted"], (1, 0)),
        (["accepted", "rejected", "rejected"], (0, 1)),
        (["accepted", "error", "rejected"], (0, 0)),
        (["accepted"], (0, 0)),
    ],
)
def test_oversold_and_unsold_counts_allow_for_errors_and_low_demand(codes, expected):
    log = ResponseLog([RecordedResponse("", buyer, "", 200, code, 0, 1) for buyer, code in enumerate(codes)])
    verdict = evaluate_responses(log, units=2, limit_per_buyer=1)
    assert (verdict.oversold, verdict.unsold) == expected


def test_token_is_escaped_for_url_json_and_form():
    token, url, headers = 'a+b&c="{key}"\\', "http://127.0.0.1/秒杀?t={token}", {"x-token": "{token}"}
    as_json = RequestTemplate("POST", url, headers, '{"t": "{token}", "id": {buyer}}').render_request(
        7, token
    )
    as_form = RequestTemplate("POST", url, headers, "t={token}").render_request(7, token)
    assert json.loads(as_json["body"]) == {"t": token, "id": 7}
    assert as_json["headers"] == {"X-Token": token, "Content-Type": "application/json"}
    assert parse_qs(as_form["body"]) == parse_qs(urlsplit(as_form["url"]).query) == {"t": [token]}
    assert as_form["url"].isascii()


@pytest.mark.parametrize(
    ("url", "options", "tokens", "message"),
    [
        ("127.0.0.1/buy", [], None, "is not a URL"),
        ("http://127.0.0.1:port/", [], None, "is not a URL"),
        ("http://user:password@127.0.0.1/", [], None, "use --header"),
        ("{shop}/{token}", [], None, "must be used together"),
        ("{shop}/", [], "a", "must be used together"),
        ("{shop}/{token}", [], "a\nb", "has 2 tokens, but --buyers is 20"),
        ("{shop}/{token}", [], "a\n\na", "repeats line 1"),
        ("{shop}/{token}", [], "\n", "is empty"),
        ("{shop}/", ["--header", "A: b\r\nC: d"], None, "Name: value"),
        ("{shop}/", ["--success-regex", "("], None, "not a regular expression"),
        ("{shop}/{buyer}", ["--buyers", 200_000], None, "400,000 requests exceed"),
    ],
)
def test_invalid_option_is_rejected_with_its_cause(shop, tmp_path, url, options, tokens, message):
    if tokens:
        (tmp_path / "tokens.txt").write_text(tokens)
        options = ["--tokens", tmp_path / "tokens.txt"]
    result = run_verify(url.replace("{shop}", shop.url), *options)
    assert result.exit_status
    assert message in result.output


@pytest.mark.full
def test_request_without_response_is_one_error_and_is_not_retried(shop):
    paths = []

    def disconnect_even_buyers(request):
        paths.append(request.path)
        if int(request.path[1:]) % 2 == 0:
            request.connection.shutdown(socket.SHUT_RDWR)
        return 409, ""

    shop.handle_purchase, shop.handle_error = disconnect_even_buyers, lambda *arguments: None
    result = run_verify(f"{shop.url}/{{buyer}}", "--at-once", 1, "--json")
    assert (result.counts["error_count"], result.counts["rejected_count"], len(paths)) == (20, 20, 40)
