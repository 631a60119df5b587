"""The challenge and the waiting room, in a browser."""

import pytest
from django.contrib.auth.models import User
from django_redis import get_redis_connection
from playwright.sync_api import expect

from orders.admission import challenge, waiting_room
from orders.models import Order


@pytest.mark.full
def test_browser_passes_challenge_and_waiting_room_and_orders(browser, web, make_sale, make_signed_in_buyer):
    sale, buyer = make_sale(1, challenge=True, waiting_room=True), make_signed_in_buyer()
    keys, redis = waiting_room.get_room_keys(sale), get_redis_connection()
    redis.zadd(keys.slots, {"another buyer": "+inf"})
    context = browser.new_context(base_url=web.url)
    # No CSRF cookie.
    context.add_cookies([{"name": "sessionid", "value": buyer.session_key, "url": web.url}])
    page, codes = context.new_page(), []
    page.on("response", lambda response: response.url.endswith("/pass") and codes.append(response.status))

    page.goto(sale.get_absolute_url())
    expect(page.locator("#messages")).to_contain_text("Your place is 1", timeout=90_000)
    page.reload()
    expect(page.locator("#messages")).to_contain_text("Your place is 1", timeout=30_000)
    # csrf, challenge, then the queue position before and after the reload.
    assert [code for code in codes if code != 503] == [403, 403, 202, 202]

    redis.delete(*keys)  # Redis loses the room; the browser rejoins, and the slot is free.
    expect(page.locator("#messages")).to_contain_text("your turn", timeout=30_000)
    page.locator("#buy button").click()
    expect(page.locator("#pay")).to_be_visible(timeout=30_000)
    assert Order.objects.get().buyer == buyer


@pytest.mark.full
def test_signup_submitted_before_challenge_is_solved_succeeds(
    browser, live_server, db, settings, monkeypatch
):
    settings.SECKILL_PRODUCTION = True
    monkeypatch.setattr(challenge, "COUNTER_RANGE", [3000])
    page = browser.new_page(base_url=live_server.url)
    page.goto("/accounts/signup/")
    with page.expect_navigation(timeout=90_000):
        page.evaluate("""() => {
            const { form } = document.querySelector("[name=altcha]");
            [form.email.value, form.password1.value] = ["new@example.com", "a kettle at noon"];
            form.requestSubmit();
        }""")
    assert User.objects.get().email == "new@example.com"
