import base64
import json
from types import SimpleNamespace

import pytest
from allauth.account.models import EmailAddress
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.contrib.sessions.backends.cached_db import SessionStore
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.utils import timezone

from orders.admission import challenge, rate_limit
from orders.admission.passes import verify_pass
from seckill.api import buyer_routes
from tests.purchase_helpers import get_problem


@pytest.fixture
def post_all(send_requests):
    return lambda sale, requests: send_requests("POST", sale, "pass", requests)


@pytest.fixture
def post_pass(post_all):
    return lambda sale, **request: post_all(sale, [request])[0]


@pytest.fixture
def request_pass(post_pass):
    return lambda buyer, sale, **form: post_pass(sale, headers=buyer.headers, data=form)


def test_pass_is_valid_for_one_buyer_and_sale_for_fifteen_minutes(
    request_pass, make_sale, make_signed_in_buyer, advance_clock
):
    sale, buyer = make_sale(), make_signed_in_buyer()
    response = request_pass(buyer, sale)
    token = response.json()["pass"].encode()
    assert (response.status_code, response.headers["Cache-Control"]) == (200, "no-store")
    assert verify_pass(make_sale().pk, token) is None
    advance_clock(14 * 60)
    assert verify_pass(sale.pk, token)[0] == buyer.pk
    advance_clock(60)
    assert verify_pass(sale.pk, token) is None


def test_anonymous_request_returns_sign_in(post_pass, make_sale):
    response = post_pass(make_sale())
    assert (*get_problem(response), response.headers["WWW-Authenticate"]) == (401, "sign_in", "Bearer")


def test_batch_accepts_same_sessions_as_django(post_all, make_sale, make_signed_in_buyer):
    sale, buyers = make_sale(), [make_signed_in_buyer() for _ in range(7)]
    _, inactive, new_password, signed_out, expired, deleted, _ = buyers
    User.objects.filter(pk=inactive.pk).update(is_active=False)
    User.objects.filter(pk=new_password.pk).update(password="another")
    User.objects.filter(pk=deleted.pk).delete()
    SessionStore(signed_out.session_key).flush()
    Session.objects.filter(pk=expired.session_key).update(expire_date=timezone.now())
    cache.clear()

    responses = post_all(sale, [{"headers": buyer.headers} for buyer in buyers])
    assert [response.status_code for response in responses] == [200, *[401] * 5, 200]
    for buyer, response in zip(buyers, responses, strict=True):
        request = SimpleNamespace(session=SessionStore(buyer.session_key))
        claims = verify_pass(sale.pk, response.json().get("pass", "").encode())
        assert (claims and claims[0]) == get_user(request).pk


def test_malformed_request_does_not_fail_its_batch(post_all, make_sale, make_signed_in_buyer):
    headers = make_signed_in_buyer().headers
    form = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
    requests = [
        {"headers": {**headers, "Cookie": headers["Cookie"] + r'; sessionid="\000"'}},
        {"headers": {**headers, "Content-Type": "multipart/form-data"}, "content": "x"},
        {"headers": form, "content": "&" * 1500},
        {"headers": form, "content": "x" * 3000},
        {"headers": headers},
    ]
    assert [response.status_code for response in post_all(make_sale(), requests)] == [401, 400, 400, 413, 200]


def test_draft_sale_returns_404(request_pass, make_sale, make_signed_in_buyer):
    assert get_problem(request_pass(make_signed_in_buyer(), make_sale(published=False))) == (404, "not_found")


def test_missing_csrf_token_returns_403_and_sets_cookie(post_pass, make_sale, make_signed_in_buyer):
    sale, session = make_sale(), f"sessionid={make_signed_in_buyer().session_key}"
    response = post_pass(sale, headers={"Cookie": session})
    assert get_problem(response) == (403, "csrf")
    token = response.cookies["csrftoken"]
    headers = {"Cookie": f"{session}; csrftoken={token}", "X-CSRFToken": token}
    assert get_problem(post_pass(sale, headers={**headers, "X-CSRFToken": "b" * 32})) == (403, "csrf")
    assert get_problem(post_pass(sale, headers={**headers, "Origin": "https://other.example"})) == (
        403,
        "csrf",
    )
    assert post_pass(sale, headers={**headers, "Origin": "http://localhost"}).status_code == 200


def test_production_requires_verified_email(request_pass, make_sale, make_signed_in_buyer, settings):
    sale, buyer = make_sale(), make_signed_in_buyer()
    settings.SECKILL_PRODUCTION = True
    EmailAddress.objects.create(user=buyer, email=buyer.email)
    assert get_problem(request_pass(buyer, sale)) == (403, "unconfirmed_email")
    EmailAddress.objects.update(verified=True)
    assert request_pass(buyer, sale).status_code == 200


def test_pass_requests_are_rate_limited_per_buyer(request_pass, make_sale, make_signed_in_buyer, router):
    router.buyer_routes.pass_limiter = rate_limit.RateLimiter(2, seconds=3600)
    sale, flooder = make_sale(), make_signed_in_buyer()
    responses = [request_pass(flooder, sale) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert responses[-1].headers["Retry-After"] == "1"
    assert request_pass(make_signed_in_buyer(), sale).status_code == 200


def test_rate_limiter_discards_counts_when_window_ends():
    limiter = rate_limit.RateLimiter(1, seconds=0)
    assert all(limiter.allow_request(buyer_id % 100) for buyer_id in range(1000))
    assert len(limiter.counts) == 1


def test_redis_outage_keeps_sessions_and_makes_waiting_room_busy(
    request_pass, make_sale, make_signed_in_buyer, disconnect_redis
):
    buyer, plain, with_room = make_signed_in_buyer(), make_sale(), make_sale(waiting_room=True)
    disconnect_redis()
    assert request_pass(buyer, plain).status_code == 200
    assert get_problem(request_pass(buyer, with_room)) == (503, "busy")


def test_solution_is_single_use_in_any_encoding(request_pass, make_sale, make_signed_in_buyer, solve):
    sale, buyer = make_sale(challenge=True), make_signed_in_buyer()
    solution = solve(request_pass(buyer, sale).json()["challenge"])
    reencoded = base64.b64encode(
        json.dumps(json.loads(base64.b64decode(solution)), indent=1).encode()
    ).decode()
    assert request_pass(buyer, sale, altcha=solution).status_code == 200
    assert get_problem(request_pass(buyer, sale, altcha=solution)) == (403, "challenge")
    assert get_problem(request_pass(buyer, sale, altcha=reencoded)) == (403, "challenge")


def test_used_solution_gets_no_pass_during_redis_outage(
    request_pass, make_sale, make_signed_in_buyer, solve, disconnect_redis
):
    sale, buyer = make_sale(challenge=True), make_signed_in_buyer()
    solution = solve(request_pass(buyer, sale).json()["challenge"])
    assert request_pass(buyer, sale, altcha=solution).status_code == 200
    disconnect_redis()
    assert get_problem(request_pass(buyer, sale, altcha=solution)) == (503, "busy")


def test_solution_is_bound_to_buyer_and_sale(request_pass, make_sale, make_signed_in_buyer, solve):
    sale, buyer = make_sale(challenge=True), make_signed_in_buyer()
    solution = solve(request_pass(buyer, sale).json()["challenge"])
    assert get_problem(request_pass(make_signed_in_buyer(), sale, altcha=solution)) == (403, "challenge")
    assert get_problem(request_pass(buyer, make_sale(challenge=True), altcha=solution)) == (403, "challenge")
    assert request_pass(buyer, sale, altcha=solution).status_code == 200


def test_solution_expires(request_pass, make_sale, make_signed_in_buyer, solve, advance_clock):
    sale, buyer = make_sale(challenge=True), make_signed_in_buyer()
    solution = solve(request_pass(buyer, sale).json()["challenge"])
    advance_clock(challenge.CHALLENGE_LIFETIME_SECONDS + 1)
    assert get_problem(request_pass(buyer, sale, altcha=solution)) == (403, "challenge")


@pytest.mark.parametrize("derived_key", ["00" * 32, None, 7, "é"])
def test_wrong_solution_returns_new_challenge(request_pass, make_sale, make_signed_in_buyer, derived_key):
    sale, buyer = make_sale(challenge=True), make_signed_in_buyer()
    puzzle = request_pass(buyer, sale).json()["challenge"]
    payload = json.dumps({"challenge": puzzle, "solution": {"counter": 1, "derivedKey": derived_key}})
    response = request_pass(buyer, sale, altcha=base64.b64encode(payload.encode()).decode())
    assert get_problem(response) == (403, "challenge")
    assert response.json()["challenge"] != puzzle


@pytest.mark.parametrize(
    "text", [b"\xff", b"[]", b'{"challenge": []}', b'{"challenge": {"parameters": 1}, "solution": 1}']
)
def test_malformed_solution_is_rejected(text):
    assert not challenge.redeem_solution(base64.b64encode(text).decode(), "a purpose")


def test_queued_buyer_needs_no_second_solution(request_pass, make_sale, make_signed_in_buyer, solve):
    sale, first, second = (
        make_sale(1, challenge=True, waiting_room=True),
        make_signed_in_buyer(),
        make_signed_in_buyer(),
    )
    for buyer, status in ((first, 200), (second, 202)):
        assert (
            request_pass(buyer, sale, altcha=solve(request_pass(buyer, sale).json()["challenge"])).status_code
            == status
        )
        assert request_pass(buyer, sale).status_code == status


def test_buyer_at_limit_cannot_rejoin_waiting_room(
    request_pass, make_sale, make_signed_in_buyer, make_order, advance_clock
):
    sale, buyer = make_sale(5, waiting_room=True), make_signed_in_buyer()
    request_pass(buyer, sale)
    make_order(sale, buyer)
    assert (
        request_pass(buyer, sale).status_code == 200
    )  # For the retry of a purchase whose response was lost.
    advance_clock(61)
    assert get_problem(request_pass(buyer, sale)) == (409, "limit_reached")


def test_batch_past_its_deadline_skips_remaining_requests(
    request_pass, make_sale, make_signed_in_buyer, monkeypatch
):
    monkeypatch.setattr(buyer_routes, "REQUEST_TIMEOUT_SECONDS", -1)
    assert get_problem(request_pass(make_signed_in_buyer(), make_sale())) == (503, "busy")
