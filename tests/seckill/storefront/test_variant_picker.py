"""The sale page of a sale with variants, a free sale and a sale with no delivery."""

from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect
from pytest_django.asserts import assertContains, assertNotContains

from inventory.sales import VariantValues, edit_sale
from orders.admission.rate_limit import RateLimiter
from orders.lifecycle import cancel_pending_order
from orders.models import Order
from tests.seckill.storefront.test_sale_script import ORDERS, drop_response, expect_message, get_button


def get_option(page, name):
    return page.get_by_role("radio", name=name)


@pytest.mark.usefixtures("buyer")
def test_confirmation_page_rejects_missing_unknown_and_sold_out_variants(client, make_sale, asgi_scope):
    asgi_scope["router"].buyer_routes.pass_limiter = RateLimiter(100)
    url = f"/sales/{make_sale({'S': 0, 'M': 2}, limit_per_buyer=2).slug}/buy/"
    for send in client.get, client.post:
        for variant in {}, {"variant": "XL"}:
            response = send(url, {"key": "key", "quantity": 1, **variant})
            assertContains(response, "Choose an option first", status_code=400)
    assertContains(client.get(url, {"variant": "S"}), "None of this option is left")
    request = {"key": "key", "quantity": 1, "variant": "S"}
    assertContains(client.post(url, request), "None of this option is left", status_code=409)
    assert not Order.objects.exists()


@pytest.mark.usefixtures("buyer")
def test_key_reused_for_another_variant_keeps_first_order(client, make_sale):
    url = f"/sales/{make_sale({'S': 1, 'M': 2}, limit_per_buyer=2).slug}/buy/"
    client.post(url, {"key": "key", "quantity": 1, "variant": "M"})
    response = client.post(url, {"key": "key", "quantity": 1, "variant": "S"})
    assertContains(response, "another quantity or option", status_code=422)
    assert Order.objects.get().variant == "M"


def test_home_page_shows_one_card_with_total_units(client, make_sale):
    make_sale({"S": 1, "M": 2}, price=0)
    response = client.get("/")
    assertContains(response, "<article", count=1)
    assertContains(response, "<b data-left>3</b>")
    assertContains(response, ">Free</strong>")


def test_only_sale_without_delivery_says_that_nothing_is_shipped(client, make_sale):
    assertContains(client.get(make_sale(requires_delivery=False).get_absolute_url()), "Nothing is shipped")
    assertNotContains(client.get(make_sale().get_absolute_url()), "Nothing is shipped")


@pytest.mark.full
def test_variant_is_bought_without_javascript(open_page, make_sale, make_buyer):
    name = '<b>"M" & 42,5'
    page = open_page(make_buyer(), java_script_enabled=False)
    page.goto(make_sale({"S": 0, name: 2}).get_absolute_url())
    expect(get_option(page, "S None left")).to_be_attached()
    get_option(page, f"{name} 2 left").check()
    get_button(page).click()
    expect(page.locator(".line-item")).to_contain_text(name)
    page.get_by_role("button", name="Place order").click()
    page.wait_for_url("**/orders/*/")
    assert Order.objects.get().variant == name


@pytest.mark.full
def test_picker_follows_units_of_selected_variant(open_page, make_sale, make_buyer, make_order):
    sale, page = make_sale({"S": 1, "M": 2}), open_page(buyer := make_buyer())
    page.goto(sale.get_absolute_url())
    get_button(page).click()  # No variant is selected, so the browser does not submit the form.
    get_option(page, "S 1 left").check()
    other_order = make_order(sale, variant="S")
    expect_message(page, "None of this option is left")
    expect(get_option(page, "S None left")).to_be_checked()
    expect(get_button(page)).to_be_disabled()
    cancel_pending_order(other_order)
    get_button(page).click()
    expect_message(page, "It's yours · S")
    assert Order.objects.get(buyer=buyer).variant == "S"


@pytest.mark.full
def test_unconfirmed_request_keeps_variant_after_reload(open_page, make_sale, make_buyer):
    page = open_page(make_buyer())
    page.goto(make_sale({"S": 5, "M": 1}, limit_per_buyer=2).get_absolute_url())
    page.route(ORDERS, drop_response)
    get_option(page, "M 1 left").check()
    get_button(page).click()
    expect_message(page, "No connection")
    expect(get_option(page, "S 5 left")).to_be_disabled()
    page.goto("about:blank")
    page.unroute(ORDERS)
    with page.expect_response(ORDERS) as retry:
        page.goto(Order.objects.get().sale.get_absolute_url())
    assert (retry.value.status, retry.value.json()["variant"]) == (200, "M")
    expect(get_option(page, "M None left")).to_be_checked()
    expect(get_option(page, "S 5 left")).to_be_enabled()
    assert Order.objects.count() == 1


@pytest.mark.full
def test_signed_out_visitor_sees_variants_that_staff_add_before_opening(open_page, make_sale):
    sale, page = make_sale(5, opens_at=timezone.now() + timedelta(minutes=5)), open_page()
    page.goto(sale.get_absolute_url())
    expect(page.get_by_role("link", name="Sign in to buy")).to_be_visible()
    expect(page.get_by_role("group")).to_have_count(0)
    edit_sale(sale, {"variants": (VariantValues("S", "", 1), VariantValues("M", "", 4))})
    get_option(page, "M 4 left").check()
    edit_sale(sale, {"variants": (VariantValues("M", "", 3), VariantValues("L", "", 2))})
    expect(get_option(page, "M 3 left")).to_be_checked()


@pytest.mark.full
def test_free_order_links_to_its_page_and_requests_no_payment(open_page, make_sale, make_buyer):
    page = open_page(make_buyer())
    page.goto(make_sale(price=0).get_absolute_url())
    get_button(page).click()
    expect_message(page, "There is nothing to pay. Make sure that your order has your address.")
    expect(page.get_by_text("Time to pay", exact=True)).to_be_hidden()
    page.get_by_role("link", name="Your order").click()
    page.wait_for_url(f"**{Order.objects.get(status='paid').get_absolute_url()}")
