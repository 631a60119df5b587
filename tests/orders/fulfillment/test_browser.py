"""A whole drop in Chromium, through the admin and the buyer's pages only."""

import os
from datetime import timedelta

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.utils import timezone
from playwright.sync_api import expect

from loadtest.harness.servers import run_web_server
from orders.outbox.mail import send_due_mail
from tests.seckill.storefront.test_journeys import click_button, click_link, sign_up

pytestmark = pytest.mark.full


@pytest.fixture
def web(db):
    """Function-scoped, because a server caches content type ids, which each test's flush changes."""
    with run_web_server(os.environ, workers=1) as server:
        yield server


def fill_fields(page, values):
    for label, text in values.items():
        page.get_by_label(label).first.fill(text)


def check_layout(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert Axe().run(page).response["violations"] == []


def create_rates_and_sale(page):
    for country, fee in {"United States": "5", "China": "8"}.items():
        page.goto("/admin/orders/order/")
        click_link(page, "Shipping rates")
        click_link(page, "Add shipping rate")
        page.get_by_label("Country").select_option(label=country)
        fill_fields(page, {"Fee": fee})
        click_button(page, "Save")
    page.goto("/admin/inventory/product/add/")
    fill_fields(page, {"SKU": "SHOE", "Name": "Trail shoe"})
    click_button(page, "Save")
    page.goto("/admin/inventory/sale/add/")
    page.locator(".select2-selection").click()
    page.get_by_role("option", name="Trail shoe").click()
    fill_fields(page, {"Slug": "shoe", "Price": "90", "Variants": "41 | 2\n42 | 2"})
    for label, hours in {"Opens at": -1, "Closes at": 1}.items():
        fill_fields(page, {label: f"{timezone.localtime() + timedelta(hours=hours):%Y-%m-%dT%H:%M}"})
    click_button(page, "Save")
    click_link(page, "Publish")
    fill_fields(page, {"Reason": "Ready"})
    click_button(page, "Publish")


def test_buyer_sees_tracking_number_after_drop_in_empty_shop(open_page, manager, mailoutbox):
    admin, page = open_page(manager.user), open_page(viewport={"width": 390, "height": 800})
    create_rates_and_sale(admin)

    page.goto("/sales/shoe/")
    expect(page.locator(".shipping-rates dd")).to_have_text(["$5.00", "$8.00"])
    click_link(page, "Sign in to buy")
    sign_up(page)
    page.locator(".variant", has_text="42").click()
    click_button(page, "Buy now")
    click_link(page, "Continue to payment")
    click_button(page, "Pay now")
    expect(page.get_by_label("Country")).to_be_focused()
    expect(page.locator("#order-total-label")).to_have_text("Total before shipping")
    page.get_by_label("Country").select_option("US")
    expect(page.locator("#order-total-label")).to_have_text("Total")
    expect(page.get_by_label("ZIP code")).to_be_visible()
    expect(page.locator("#order-total")).to_have_text("$95.00")
    page.get_by_label("Country").select_option("CN")
    expect(page.get_by_label("Postcode (optional)")).to_be_visible()
    expect(page.locator("#order-total")).to_have_text("$98.00")
    fill_fields(
        page, {"Recipient": "王芳", "Street address": "文三路 1 号", "City": "杭州市", "Province": "浙江省"}
    )
    check_layout(page)
    click_button(page, "Pay now")
    click_button(page, "Pay")
    expect(page.get_by_text("We received your payment of $98.00.")).to_be_visible()

    admin.goto("/admin/orders/order/")
    click_link(admin, "Ready to ship")
    admin.locator("#result_list a").click()
    click_link(admin, "Correct the address")
    fill_fields(admin, {"Street address": "文三路 2 号", "Reason": "The buyer called"})
    click_button(admin, "Correct the address")
    click_link(admin, "Mark as shipped")
    fill_fields(admin, {"Carrier": "SF Express", "Tracking number": "SF0012345"})
    click_button(admin, "Mark as shipped")
    expect(admin.locator(".badge-shipped")).to_be_visible()

    page.evaluate("dispatchEvent(new Event('focus'))")  # The page polls at once, and needs no reload.
    expect(page.get_by_text("SF0012345")).to_be_visible()
    expect(page.locator("address")).to_contain_text("文三路 2 号")
    expect(page.get_by_text("Change the details")).to_have_count(0)
    check_layout(page)
    send_due_mail()
    assert [mail.subject for mail in mailoutbox if "SF0012345" in mail.body] == ["Shipped: Trail shoe (42)"]
