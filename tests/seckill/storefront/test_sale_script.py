"""The sale page's script in Chromium: server state, clock skew, lost responses and the waiting room."""

import re
import time
from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from inventory.models import Product, Sale
from inventory.stock import restock, set_paused
from orders.admission.passes import issue_pass
from orders.lifecycle import cancel_pending_order, expire_overdue_orders
from orders.models import Order
from orders.payments.staff import record_payment
from seckill.ops.processes import wait_until

pytestmark = pytest.mark.full
MINUTE = timedelta(minutes=1)
PASS, ORDERS = "**/api/sales/*/pass", "**/api/sales/*/orders"
SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture
def page(open_page, make_buyer):
    return open_page(make_buyer())


def get_button(page):
    return page.get_by_role("button", name="Buy now")


def expect_message(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def record_requests(page, url_suffix):
    requests = []
    page.on("request", lambda request: request.url.endswith(url_suffix) and requests.append(request))
    return requests


def is_pass_response(response):
    return response.url.endswith("/pass") and response.ok


def drop_response(route):
    route.fetch()
    route.abort()


@pytest.mark.parametrize("skew_seconds", [-600, 600])
def test_countdowns_use_server_time_despite_clock_skew(open_page, make_sale, make_order, skew_seconds):
    sale, order = make_sale(opens_at=timezone.now() + 5 * MINUTE), make_order(make_sale())
    page = open_page(order.buyer)
    page.clock.install(time=time.time() + skew_seconds)

    def is_countdown_correct(deadline):
        minutes, seconds = map(
            int, re.findall(r"\d+", page.get_by_role("timer").filter(visible=True).inner_text())
        )
        # The countdown rounds up, so it exceeds the remaining time by 0 to 1 s.
        return abs(60 * minutes + seconds - 0.5 - (deadline - timezone.now()).total_seconds()) < 1

    page.goto(sale.get_absolute_url())
    wait_until(lambda: is_countdown_correct(sale.opens_at), "the sale's countdown")
    expect(get_button(page)).to_be_disabled()
    page.goto(order.get_absolute_url())
    wait_until(lambda: is_countdown_correct(order.pay_by), "the order's countdown")


def test_button_is_enabled_at_opening_time_with_prefetched_pass(page, make_sale):
    sale = make_sale(opens_at=timezone.now() + 5 * MINUTE)
    page.clock.install()
    with page.expect_response(is_pass_response):
        page.goto(sale.get_absolute_url())
    expect(page.get_by_role("timer")).to_be_visible()
    expect(get_button(page)).to_be_disabled()
    page.evaluate(SET_HIDDEN, True)  # No more polls, so only the clock can open the sale.
    pass_requests = record_requests(page, "/pass")
    Sale.objects.update(opens_at=timezone.now())
    expect(get_button(page)).to_be_disabled()
    page.clock.fast_forward("05:01")
    get_button(page).click()
    expect_message(page, "It's yours")
    assert not pass_requests


def test_pass_is_renewed_before_expiry(page, make_sale):
    page.clock.install()
    with page.expect_response(is_pass_response):
        page.goto(make_sale(opens_at=timezone.now() + 30 * MINUTE, challenge=True).get_absolute_url())
    expect(page.get_by_role("status")).to_be_empty()  # The challenge is solved, so the pass is cached.
    expect(page.get_by_role("timer")).to_be_visible()
    pass_requests = record_requests(page, "/pass")
    page.clock.fast_forward("10:00")
    assert not pass_requests
    with page.expect_response(is_pass_response):
        page.clock.fast_forward("04:30")


def test_rejected_pass_is_replaced(open_page, make_sale, make_buyer):
    sale, buyer = make_sale(), make_buyer()
    page, expired = open_page(buyer), {"pass": issue_pass(sale.pk, buyer.pk, -1), "expires_in": 900}
    page.route(PASS, lambda route: route.fulfill(json=expired), times=1)
    order_requests = record_requests(page, "/orders")
    page.goto(sale.get_absolute_url())
    get_button(page).click()
    expect_message(page, "It's yours")
    assert [request.response().status for request in order_requests] == [401, 201]


def test_lost_response_and_502_are_retried_with_same_key(page, make_sale):
    page.route(ORDERS, lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    page.route(ORDERS, drop_response, times=1)
    order_requests = record_requests(page, "/orders")
    page.goto(make_sale(limit_per_buyer=5).get_absolute_url())
    get_button(page).dblclick()
    expect_message(page, "It's yours")
    assert len(order_requests) == 3
    assert (
        len({request.headers["idempotency-key"] for request in order_requests}) == Order.objects.count() == 1
    )


@pytest.mark.parametrize("units", [1, 5])
def test_reload_after_lost_response_finds_order(page, make_sale, units):
    page.route(ORDERS, drop_response)
    page.goto(make_sale(units, limit_per_buyer=5).get_absolute_url())
    get_button(page).click()
    expect_message(page, "We are trying again")
    page.goto("about:blank")
    page.unroute_all(behavior="ignoreErrors")
    page.go_back()
    expect_message(page, "It's yours")
    assert page.locator("#pay").get_attribute("href") == Order.objects.get().get_absolute_url()


def test_old_unconfirmed_request_is_resent_only_after_click(page, make_sale):
    page.clock.install()
    page.route(ORDERS, lambda route: route.abort())
    order_requests = record_requests(page, "/orders")
    page.goto(make_sale().get_absolute_url())
    get_button(page).click()
    expect_message(page, "We are trying again")
    wait_until(
        lambda: page.clock.fast_forward(2000) or page.locator("[data-code=busy]").count(), "the last retry"
    )
    page.clock.fast_forward("03:00")
    page.unroute(ORDERS)
    page.reload()
    expect_message(page, "We could not confirm your order")
    assert not Order.objects.exists()
    get_button(page).click()
    expect_message(page, "It's yours")
    assert len({request.headers["idempotency-key"] for request in order_requests}) == 1


def test_polling_stops_in_hidden_tab(page, make_sale):
    sale = make_sale()
    page.clock.install()
    page.add_init_script(f"({SET_HIDDEN})(true)")
    polls = record_requests(page, f"/api/sales/{sale.slug}")
    page.goto(sale.get_absolute_url())
    page.clock.run_for("01:00")
    assert not polls
    page.evaluate(SET_HIDDEN, False)
    expect(page.get_by_role("timer")).to_be_visible()
    page.evaluate(SET_HIDDEN, True)
    page.clock.run_for("01:00")
    poll_count = len(polls)
    page.clock.run_for("01:00")
    assert len(polls) == poll_count > 0


def test_page_follows_pause_sell_out_restock_and_close(page, make_sale, make_order):
    sale = make_sale(1)
    page.goto(sale.get_absolute_url())
    set_paused(sale, True)
    expect_message(page, "The sale is paused")
    expect(get_button(page)).to_be_disabled()
    set_paused(sale, False)
    record_payment(make_order(sale), "cash")
    expect_message(page, "Sold out")
    restock(sale, 4, note="found more")
    expect(page.get_by_text("4 left")).to_be_visible()
    expect(get_button(page)).to_be_enabled()
    expect(page.get_by_role("status")).to_be_empty()
    Sale.objects.update(closes_at=timezone.now())
    expect_message(page, "The sale has ended")


def test_buyer_at_limit_gets_link_to_orders_and_no_button(open_page, make_sale, make_order):
    record_payment(order := make_order(make_sale()), "cash")
    page = open_page(order.buyer)
    page.goto(order.sale.get_absolute_url())
    expect_message(page, "You reached the limit")
    expect(get_button(page)).to_be_hidden()
    page.get_by_role("link", name="See my orders").first.click()
    expect(page.get_by_text("Paid", exact=True)).to_be_visible()


def test_challenge_is_shown_and_solved(page, make_sale):
    intercepted_routes = []
    page.route(
        PASS, lambda route: intercepted_routes.append(route) if route.request.post_data else route.continue_()
    )
    with page.expect_request(lambda request: bool(request.post_data)):
        page.goto(make_sale(challenge=True).get_absolute_url())
    expect_message(page, "Checking your browser")
    intercepted_routes[0].continue_()
    get_button(page).click()
    expect_message(page, "It's yours")


def test_waiting_room_shows_position_then_all_held_then_sold_out(page, open_page, make_sale, make_buyer):
    sale, second = (
        make_sale(1, waiting_room=True, opens_at=timezone.now() + 30 * MINUTE),
        open_page(make_buyer()),
    )
    page.goto(sale.get_absolute_url())
    expect_message(page, "You are in the waiting room")
    Sale.objects.update(opens_at=timezone.now())
    expect_message(page, "It's your turn")
    second.goto(sale.get_absolute_url())
    expect_message(second, "Your place is 1.")
    expect(get_button(second)).to_be_disabled()
    get_button(page).click()
    expect_message(second, "Some may return. Your place in line is 1.")
    record_payment(Order.objects.get(), "cash")
    expect_message(second, "Sold out")


def test_expired_turn_shows_message(page, make_sale):
    page.clock.install()
    page.goto(make_sale(waiting_room=True).get_absolute_url())
    expect_message(page, "It's your turn")
    page.clock.fast_forward("01:01")
    expect_message(page, "Your turn has passed")
    expect(get_button(page)).to_be_enabled()


def test_page_follows_edits_and_unpublishing(page, make_sale):
    sale = make_sale(product=Product.objects.create(sku="pot", name="Pot", usual_price=30))
    page.goto(sale.get_absolute_url())
    expect(page.get_by_label("Quantity")).to_be_hidden()
    opens_at, closes_at = (timezone.now().replace(year=year, month=6, day=15) for year in (2020, 2090))
    Sale.objects.update(
        price=20, limit_per_buyer=4, pay_within_seconds=90, opens_at=opens_at, closes_at=closes_at
    )
    expect(page.locator(".price")).to_have_text(re.compile(r"\$20.00\s+Usual price \$30.00\s+Save 33%"))
    expect_message(page, "The price has changed")
    expect(page.locator(".facts dd")).to_contain_text(["4", "90 seconds", "2020", "2090"])
    expect(page.get_by_label("Quantity")).to_have_attribute("max", "4")
    Sale.objects.update(published=False)
    expect_message(page, "The sale was withdrawn")
    expect(page.get_by_text("On sale now")).to_be_hidden()
    expect(get_button(page)).to_be_hidden()
    Sale.objects.update(published=True, price=99)
    get_button(page).click()
    expect(page.locator(".saving")).to_be_hidden()
    expect_message(page, "It's yours")


def test_purchase_at_stale_price_is_rejected_and_needs_another_click(page, make_sale):
    def raise_price(route):
        Sale.objects.update(price=99)
        route.continue_()

    page.route(ORDERS, raise_price, times=1)
    page.goto(make_sale(price=20).get_absolute_url())
    get_button(page).click()
    expect_message(page, "The price has changed")
    expect(page.locator(".price")).to_have_text("$99.00")
    assert not Order.objects.exists()
    get_button(page).click()
    expect_message(page, "It's yours")
    assert Order.objects.get().unit_price == 99


def test_page_shows_own_order_until_it_expires_or_is_cancelled(open_page, make_sale, make_order):
    order = make_order(make_sale(1))
    page = open_page(order.buyer)
    page.goto(order.sale.get_absolute_url())
    pay_link = page.get_by_role("link", name="Continue to payment")
    expect(pay_link).to_have_attribute("href", order.get_absolute_url())
    expect(page.get_by_role("status")).not_to_contain_text("All units are held")
    expect(page.get_by_role("link", name="Account")).to_be_visible()
    Order.objects.update(pay_by=timezone.now())
    expire_overdue_orders()
    expect_message(page, "Your order expired")
    get_button(page).click()
    expect_message(page, "It's yours")
    cancel_pending_order(Order.objects.get(status="pending"))
    expect_message(page, "Your order was cancelled")
    expect(page.locator("#messages .message")).to_have_count(1)
    expect(pay_link).to_be_hidden()
    expect(get_button(page)).to_be_enabled()


def test_unpublished_sale_links_to_orders_instead_of_showing_stale_order(open_page, make_sale, make_order):
    order = make_order(make_sale())
    page = open_page(order.buyer)
    page.goto(order.sale.get_absolute_url())
    expect_message(page, "It's yours")
    Sale.objects.update(published=False)
    cancel_pending_order(order)
    expect_message(page, "The sale was withdrawn")
    expect(page.get_by_role("status")).not_to_contain_text("It's yours")
    expect(page.locator("#pay")).to_be_hidden()
    expect(page.get_by_role("link", name="See my orders")).to_be_visible()


def test_order_over_remaining_limit_offers_remaining_units(open_page, make_sale, make_order, make_buyer):
    def order_from_other_device(route):
        make_order(sale, buyer, 2)
        route.continue_()

    sale, buyer = make_sale(limit_per_buyer=3), make_buyer()
    page = open_page(buyer)
    page.route(ORDERS, order_from_other_device, times=1)
    page.goto(sale.get_absolute_url())
    page.get_by_label("Quantity").fill("2")
    get_button(page).click()
    expect_message(page, "That is more than you can buy")
    expect(page.get_by_label("Quantity")).to_have_value("1")
    expect(page.get_by_role("status")).not_to_contain_text("You reached the limit")
    get_button(page).click()
    expect(get_button(page)).to_be_hidden()
    assert sorted(Order.objects.values_list("quantity", flat=True)) == [1, 2]


def test_unconfirmed_request_is_resumed_only_for_its_account(open_page, sign_in, make_sale, make_buyer):
    first_buyer, url = make_buyer(), make_sale().get_absolute_url()
    page = open_page(first_buyer)
    page.route(ORDERS, lambda route: route.abort())
    page.goto(url)
    get_button(page).click()
    expect_message(page, "We are trying again")
    page.goto("/orders/")
    page.unroute_all(behavior="ignoreErrors")
    sign_in(page.context, make_buyer())
    order_requests = record_requests(page, "/orders")
    with page.expect_response(is_pass_response):
        page.goto(url)
    expect(page.get_by_role("timer")).to_be_visible()
    expect(page.get_by_role("status")).to_be_empty()
    assert not order_requests
    sign_in(page.context, first_buyer)
    page.reload()
    expect_message(page, "It's yours")
    assert Order.objects.get().buyer == first_buyer


@pytest.mark.parametrize("has_new_account", [False, True])
def test_revoked_pass_orders_for_no_other_account(open_page, sign_in, make_sale, make_buyer, has_new_account):
    def end_session(route):
        buyer.set_password("another password")  # Revokes the pass and the session.
        buyer.save()
        if has_new_account:
            sign_in(page.context, make_buyer())
        route.continue_()

    page = open_page(buyer := make_buyer())
    page.route(ORDERS, end_session, times=1)
    with page.expect_response(is_pass_response):
        page.goto(make_sale().get_absolute_url())
    get_button(page).click()
    expect(page.get_by_text("Another account is" if has_new_account else "Sign in to buy")).to_be_visible()
    assert not Order.objects.exists()


def test_offline_purchase_reports_connection_and_completes_when_online(page, make_sale):
    with page.expect_response(is_pass_response):
        page.goto(make_sale().get_absolute_url())
    expect(page.get_by_role("timer")).to_be_visible()
    page.context.set_offline(True)
    expect_message(page, "You are offline")
    get_button(page).click()
    expect_message(page, "No connection to the shop")
    page.context.set_offline(False)
    expect_message(page, "It's yours")
