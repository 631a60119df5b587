"""End-to-end buyer flows in Chromium."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone
from playwright.sync_api import expect

from inventory.models import Sale
from orders.lifecycle import cancel_pending_order, expire_overdue_orders
from orders.models import Delivery, Order
from orders.payments.staff import record_payment

pytestmark = pytest.mark.full
PASSWORD = "a long enough phrase"


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_link(page, name):
    page.get_by_role("link", name=name).first.click()


def fill_address(page, street):
    page.get_by_label("Country").select_option("SG")
    page.get_by_label("Recipient").fill("Ada")
    page.get_by_label("Address").fill(street)
    page.get_by_label("Postcode").fill("546080")


def sign_up(page):
    click_link(page, "Sign up")
    page.get_by_label("Email").fill("ada@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    click_button(page, "Sign up")


def test_visitor_signs_up_buys_and_pays_and_admin_lists_order(open_page, make_sale):
    sale, page = make_sale(limit_per_buyer=2), open_page()
    page.goto("/")
    click_link(page, sale.product.name)
    click_link(page, "Sign in to buy")
    sign_up(page)
    expect(page.get_by_role("link", name="Account")).to_be_visible()
    page.get_by_label("Quantity").fill("2")
    click_button(page, "Buy now")
    expect(page.get_by_role("status")).to_contain_text("It's yours")
    click_link(page, "Continue to payment")
    fill_address(page, "12 Harbour Road")
    click_button(page, "Pay now")
    click_button(page, "Pay")
    expect(page.get_by_text("We received your payment of $19.80.")).to_be_visible()
    order = Order.objects.get()
    assert (order.status, order.quantity, order.delivery.name) == ("paid", 2, "Ada")

    User.objects.create_superuser("admin", password=PASSWORD)
    staff = open_page()
    staff.goto("/admin/orders/order/")
    staff.get_by_label("Username").fill("admin")
    staff.get_by_label("Password").fill(PASSWORD)
    click_button(staff, "Log in")
    expect(staff.locator("#result_list")).to_contain_text(order.number[:8])


def test_buyer_orders_and_cancels_without_javascript(open_page, make_sale):
    page = open_page(java_script_enabled=False)
    page.goto(make_sale(limit_per_buyer=2).get_absolute_url())
    page.get_by_label("Quantity").fill("2")
    click_button(page, "Buy now")
    sign_up(page)
    click_button(page, "Place order")
    expect(page.get_by_role("heading", level=1)).to_have_text("It's yours")
    click_link(page, "Cancel the order")
    click_button(page, "Cancel the order")
    expect(page.get_by_role("heading", level=1)).to_have_text("This order was cancelled")
    assert list(Order.objects.values_list("quantity", "status")) == [(2, "cancelled")]


def test_buyer_orders_with_keyboard_only(open_page, make_sale, make_buyer):
    page = open_page(make_buyer())
    with page.expect_response("**/api/sales/*"):
        page.goto(make_sale().get_absolute_url())
    for key in ("Tab", "Enter", "Tab", "Enter"):  # "Skip to the content", then the button.
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="Continue to payment")).to_be_focused()
    page.keyboard.press("Enter")
    page.wait_for_url(f"**{Order.objects.get().get_absolute_url()}")


def test_race_for_last_unit_has_one_winner(open_page, make_sale, make_buyer):
    sale, pages, intercepted_routes = make_sale(1), [open_page(make_buyer()) for _ in range(2)], []
    for page in pages:
        page.route("**/orders", lambda route: intercepted_routes.append(route))
        page.goto(sale.get_absolute_url())
        with page.expect_request("**/orders"):
            click_button(page, "Buy now")
        expect(page.get_by_role("status")).to_contain_text("Placing your order")
    first, second = intercepted_routes
    first.continue_(), second.continue_()
    for page in pages:
        page.locator("[data-code=ordered], [data-code=all_held]").wait_for()
    loser, winner = sorted(
        pages, key=lambda page: page.locator("#messages .message").get_attribute("data-code")
    )
    expect(winner.get_by_role("status")).to_contain_text("It's yours")
    expect(loser.get_by_role("status")).to_contain_text("All units are held")
    expect(loser.get_by_role("button", name="Buy now")).to_be_disabled()

    winner.goto(f"{Order.objects.get().get_absolute_url()}cancel/")
    click_button(winner, "Cancel the order")
    loser.unroute("**/orders")
    click_button(loser, "Buy now")  # The button is enabled again without a reload.
    expect(loser.get_by_role("status")).to_contain_text("It's yours")
    assert list(Order.objects.order_by("pk").values_list("status", flat=True)) == ["cancelled", "pending"]


def test_double_click_submits_form_once(open_page):
    page = open_page()
    page.goto("/accounts/signup/")
    page.get_by_label("Email").fill("ada@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.evaluate(
        "submits = 0; addEventListener('submit', (event) => { submits += 1; event.preventDefault(); })"
    )
    page.get_by_role("button", name="Sign up").dblclick()
    assert page.evaluate("submits") == 1


def test_order_page_shows_expiry_without_reload(open_page, make_sale, make_order):
    order = make_order(make_sale())
    Order.objects.update(pay_by=timezone.now() - timedelta(seconds=1))
    page = open_page(order.buyer)
    page.goto(order.get_absolute_url())
    expect(page.get_by_role("heading", level=1)).to_have_text("The time to pay is over")
    expire_overdue_orders()
    expect(page.get_by_role("heading", level=1)).to_have_text("The time to pay ran out")


def test_order_page_shows_delayed_payment_and_keeps_typed_address(open_page, make_sale, make_order):
    order = make_order(make_sale())
    order.payments.create(provider="demo", amount=order.total, currency=order.currency)
    page = open_page(order.buyer)
    page.goto(order.get_absolute_url())
    expect(page.get_by_text("no need to pay again")).to_be_visible()
    fill_address(page, "")
    page.get_by_label("Address").fill("12 Harb")
    record_payment(order, "transfer")
    expect(page.get_by_text("Now tell us where to send it.")).to_be_visible()
    page.keyboard.type("our Road")
    click_button(page, "Save the details")
    expect(page.locator("address")).to_contain_text("12 Harbour Road")


def test_selected_language_overrides_cached_page(open_page, make_sale, make_buyer, http):
    sale, page = make_sale(), open_page(make_buyer(), timezone_id="Asia/Shanghai")
    page.goto("/")
    click_link(page, "简体中文")
    click_link(page, "我的订单")
    expect(page.get_by_role("heading", level=1)).to_have_text("我的订单")
    cached = http.get(sale.get_absolute_url()).text
    page.route(sale.get_absolute_url(), lambda route: route.fulfill(body=cached, content_type="text/html"))
    page.goto(sale.get_absolute_url(), wait_until="commit")
    expect(page.get_by_role("button", name="立即抢购")).to_be_visible()
    expect(page.locator("time").first).to_contain_text("GMT+8")


@pytest.mark.parametrize(("has_javascript", "name"), [(True, "登录后购买"), (False, "立即抢购")])
def test_query_language_survives_sign_in(open_page, make_sale, has_javascript, name):
    page = open_page(locale="en", java_script_enabled=has_javascript)
    page.goto(f"{make_sale().get_absolute_url()}?lang=zh-hans")
    page.locator(".offer").get_by_text(name).click()
    page.wait_for_url(lambda url: "/accounts/login/" in url)
    expect(page.locator("html")).to_have_attribute("lang", "zh-hans")


def test_query_language_survives_payment_link(open_page, make_sale, make_order):
    order = make_order(make_sale())
    page = open_page(order.buyer, locale="en")
    page.goto(f"{order.sale.get_absolute_url()}?lang=zh-hans")
    page.locator("#pay").click()
    page.wait_for_url(lambda url: order.number in url)
    expect(page.locator("html")).to_have_attribute("lang", "zh-hans")


def test_script_names_time_zone_by_offset(open_page, make_sale):
    page = open_page(locale="en-US", timezone_id="America/Regina")  # Its abbreviation, CST, is also China's.
    page.goto(make_sale().get_absolute_url())
    expect(page.locator("time").first).to_contain_text("GMT-6")


def test_changed_price_needs_new_confirmation_without_javascript(open_page, make_sale, make_buyer):
    page = open_page(make_buyer(), java_script_enabled=False)
    page.goto(make_sale(limit_per_buyer=2).get_absolute_url())
    page.get_by_label("Quantity").fill("2")
    click_button(page, "Buy now")
    expect(page.locator(".total")).to_contain_text("$19.80")
    Sale.objects.update(price=99)
    click_button(page, "Place order")
    expect(page.get_by_role("alert")).to_contain_text("The price has changed")
    expect(page.locator(".total")).to_contain_text("$198.00")
    assert not Order.objects.exists()
    click_button(page, "Place order")
    expect(page.get_by_role("heading", level=1)).to_have_text("It's yours")
    assert Order.objects.get().total == 198


def test_back_after_lost_response_shows_first_order_without_javascript(open_page, make_sale, make_buyer):
    def drop_response(route):
        route.fetch(max_redirects=0)
        route.fulfill(status=502, body="Bad gateway")

    page = open_page(make_buyer(), java_script_enabled=False)
    page.goto(f"{make_sale(limit_per_buyer=2).get_absolute_url()}buy/")
    page.route("**/buy/", drop_response, times=1)
    click_button(page, "Place order")
    expect(page.get_by_text("Bad gateway")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("You have already ordered 1 of this")).to_be_visible()
    click_button(page, "Place another order")
    expect(page.get_by_role("heading", level=1)).to_have_text("It's yours")
    assert Order.objects.count() == 2


def test_sold_out_page_has_no_button_or_sign_in_link_without_javascript(open_page, make_sale, make_order):
    record_payment(order := make_order(make_sale(1)), "cash")
    page = open_page(order.buyer, java_script_enabled=False)
    page.goto(order.sale.get_absolute_url())
    expect(page.get_by_role("link", name="Account")).to_be_visible()
    expect(page.get_by_role("link", name="Sign in")).to_be_hidden()
    expect(page.get_by_role("button", name="Buy now")).to_be_hidden()


def test_purchase_result_total_and_pay_button_are_in_phone_viewport(open_page, make_sale, make_buyer):
    sale, page = make_sale(limit_per_buyer=3), open_page(make_buyer(), viewport={"width": 390, "height": 720})
    sale.product.name = "A kettle with a name that is long enough for three lines"
    sale.product.save()
    page.goto(sale.get_absolute_url())
    click_button(page, "Buy now")
    expect(page.locator("[data-code=ordered]")).to_be_in_viewport(ratio=1)
    click_link(page, "Continue to payment")
    expect(page.locator(".total")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Pay now")).to_be_in_viewport(ratio=1)


def test_stale_tab_replaces_newer_address_only_after_showing_it(open_page, make_sale, make_order):
    order = make_order(make_sale())
    stale_page = open_page(order.buyer)
    other_page = stale_page.context.new_page()
    for page, address in ((stale_page, "1 Old Lane"), (other_page, "9 New Street")):
        page.goto(order.get_absolute_url())
        fill_address(page, address)
    click_button(other_page, "Save the details")
    expect(other_page.locator("address")).to_be_visible()
    click_button(stale_page, "Pay now")
    expect(stale_page.get_by_role("alert")).to_contain_text("saved from another page")
    expect(stale_page.locator("address")).to_contain_text("9 New Street")
    assert Delivery.objects.get().address == "9 New Street"
    click_button(stale_page, "Save the details")
    expect(stale_page.locator("address")).to_contain_text("1 Old Lane")


def test_order_page_follows_extension_and_cancellation(open_page, make_sale, make_order):
    order = make_order(make_sale())
    Order.objects.update(pay_by=timezone.now())
    page = open_page(order.buyer)
    page.clock.install()
    page.goto(order.get_absolute_url())
    expect(page.get_by_role("button", name="Pay now")).to_be_hidden()
    Order.objects.update(pay_by=timezone.now() + timedelta(minutes=20))
    expect(page.get_by_role("timer")).to_contain_text("19m", use_inner_text=True)
    cancel_pending_order(order)
    page.clock.fast_forward("00:31")
    expect(page.get_by_role("heading", level=1)).to_have_text("This order was cancelled")
