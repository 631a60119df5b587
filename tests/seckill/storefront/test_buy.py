"""The form for browsers without JavaScript."""

from datetime import timedelta

import pytest
from django.db import OperationalError
from django.utils import timezone
from django_redis import get_redis_connection
from pytest_django.asserts import assertContains, assertNotContains

from inventory.stock import restock, set_paused
from orders.admission.rate_limit import RateLimiter
from orders.admission.waiting_room import get_room_keys
from orders.checkout import batcher
from orders.checkout.purchase import place_orders
from orders.models import Order
from orders.order_locks import acquire_order_lock
from orders.outcomes import PurchaseAttempt, Rejection
from orders.payments.staff import record_payment

pytestmark = pytest.mark.usefixtures("buyer")


def post_form(client, sale, key="key", quantity=1):
    return client.post(f"/sales/{sale.slug}/buy/", {"key": key, "quantity": quantity})


def test_get_shows_total_and_places_no_order(client, make_sale):
    url = f"/sales/{make_sale(limit_per_buyer=3).slug}/buy/?quantity=2"
    first, second = (client.get(url).context["form"] for _ in range(2))
    assert first["quantity"].value() == 2
    assert first["key"].value() == second["key"].value()
    assertContains(client.get(url), "<dd>$19.80</dd>")
    assert not Order.objects.exists()


@pytest.mark.parametrize("waiting_room", [False, True])
def test_repeated_post_returns_same_order_after_sell_out(client, make_sale, waiting_room):
    sale = make_sale(1, waiting_room=waiting_room)
    first = post_form(client, sale)
    record_payment(Order.objects.get(), "cash")
    get_redis_connection().delete(*get_room_keys(sale))  # The admission has expired.
    assert first.url == post_form(client, sale).url == Order.objects.get().get_absolute_url()


def test_each_rejection_has_its_own_message(client, make_sale, make_order, buyer, asgi_scope):
    asgi_scope["router"].buyer_routes.pass_limiter = RateLimiter(100)
    now, hour = timezone.now(), timedelta(hours=1)
    make_order(held := make_sale(1))
    record_payment(make_order(sold := make_sale(1)), "cash")
    make_order(bought := make_sale(), buyer)
    set_paused(paused := make_sale(), True)
    for sale, quantity, expected_text in [
        (held, 1, "All units are held"),
        (sold, 1, "Sold out"),
        (bought, 1, "You reached the limit"),
        (paused, 1, "The sale is paused"),
        (make_sale(1, limit_per_buyer=2), 2, "Not enough units are left"),
        (make_sale(opens_at=now + hour, closes_at=now + 2 * hour), 1, "Not open yet"),
        (make_sale(opens_at=now - hour, closes_at=now), 1, "The sale has ended"),
    ]:
        assertContains(post_form(client, sale, quantity=quantity), expected_text, status_code=409)
    assert buyer.orders.count() == 1


@pytest.mark.parametrize(("key", "quantity"), [("", 1), ("é", 1), ("k" * 129, 1), ("k", 0), ("k", "many")])
def test_malformed_form_returns_400(client, make_sale, key, quantity):
    assert post_form(client, make_sale(), key, quantity).status_code == 400
    assert not Order.objects.exists()


def test_form_requires_login_csrf_token_and_published_sale(client, make_client, buyer, make_sale):
    sale, csrf_client = make_sale(), make_client(enforce_csrf_checks=True)
    assert post_form(make_client(), sale).url == f"/accounts/login/?next=/sales/{sale.slug}/buy/"
    csrf_client.force_login(buyer)
    assertContains(post_form(csrf_client, sale), "That form has expired", status_code=403)
    assert post_form(client, make_sale(published=False)).status_code == 404
    assert not Order.objects.exists()


def test_form_is_rejected_on_sale_with_challenge(client, make_sale):
    assertContains(post_form(client, make_sale(challenge=True)), "needs JavaScript", status_code=403)
    assert not Order.objects.exists()


def test_form_waits_in_waiting_room(client, make_client, make_sale, make_buyer):
    sale, first = make_sale(1, waiting_room=True), make_client()
    first.force_login(make_buyer())
    assertContains(first.get(f"/sales/{sale.slug}/buy/"), "Place order")
    waiting = post_form(client, sale)
    assertContains(waiting, "Your place is 1.", status_code=202)
    assertNotContains(waiting, "<form", status_code=202)
    assert waiting["Refresh"] == "5"
    assert not Order.objects.exists()
    restock(sale, 1, note="one more")
    assert post_form(client, sale).url == Order.objects.get().get_absolute_url()


def test_production_requires_verified_email(client, make_sale, settings):
    settings.SECKILL_PRODUCTION = True
    assertContains(post_form(client, make_sale()), "Confirm your e-mail address", status_code=403)
    assert not Order.objects.exists()


def test_posts_over_rate_limit_return_429(client, make_sale, asgi_scope):
    asgi_scope["router"].purchase_limiter = RateLimiter(1, seconds=600)
    sale = make_sale(limit_per_buyer=2)
    assert [post_form(client, sale, key).status_code for key in "ab"] == [302, 429]
    assert Order.objects.count() == 1


def test_contended_order_returns_503_and_form_keeps_key(client, buyer, make_sale, monkeypatch):
    monkeypatch.setattr(batcher, "REQUEST_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("orders.order_locks.LOCK_LEASE_SECONDS", 600)
    sale = make_sale()
    with acquire_order_lock(PurchaseAttempt.from_key(sale.pk, buyer.pk, b"contended", 1).number):
        busy = post_form(client, sale, "contended")
    assertContains(busy, 'name="key" value="contended"', status_code=503)
    assert busy["Retry-After"] == "1"
    assert post_form(client, sale, "contended").url == Order.objects.get().get_absolute_url()


def test_error_after_commit_returns_503_and_retry_finds_order(client, make_sale, monkeypatch):
    def commit_then_fail(*args, **kwargs):
        place_orders(*args, **kwargs)
        raise OperationalError

    sale = make_sale(limit_per_buyer=2)
    with monkeypatch.context() as patch:
        patch.setattr(batcher, "place_orders", commit_then_fail)
        assertContains(post_form(client, sale), "We could not confirm your order", status_code=503)
    assert post_form(client, sale).url == Order.objects.get().get_absolute_url()


def test_form_purchase_is_logged_and_counted(client, make_sale, asgi_scope, caplog):
    sale = make_sale(1)
    post_form(client, sale)
    post_form(client, sale, "second")
    assert f"orders placed: {Order.objects.get().number}" in caplog.text
    increments = asgi_scope["router"].checkout.counters.increments
    assert {(sale.pk, "orders", 1), (sale.pk, Rejection.LIMIT_REACHED, 1)} <= set(increments)


def test_post_over_remaining_limit_does_not_claim_limit_is_reached(client, make_sale, make_order, buyer):
    make_order(sale := make_sale(limit_per_buyer=3), buyer, 2)
    response = post_form(client, sale, quantity=2)
    assertContains(response, "The limit per buyer is 3, counting your other orders.", status_code=409)
    assertNotContains(response, "You reached the limit", status_code=409)


def test_form_rendered_before_first_order_commits_creates_no_second_order(client, make_sale):
    sale = make_sale(limit_per_buyer=3)
    keys = [client.get(f"/sales/{sale.slug}/buy/").context["form"]["key"].value() for _ in range(2)]
    assert {post_form(client, sale, key).url for key in keys} == {Order.objects.get().get_absolute_url()}


def test_get_with_stale_price_shows_price_change(client, make_sale):
    url = f"/sales/{make_sale().slug}/buy/"
    assertNotContains(client.get(url, {"price": "9.9"}), "The price has changed")
    assertContains(client.get(url, {"price": "5.00"}), "The price has changed")


def test_get_of_sold_out_sale_offers_no_form(client, make_sale, make_order):
    record_payment(make_order(sale := make_sale(1)), "cash")
    assertContains(response := client.get(f"/sales/{sale.slug}/buy/"), "Sold out")
    assertNotContains(response, "<form")
