import time

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.test import Client
from playwright.sync_api import expect
from pytest_django.asserts import assertContains, assertNotContains

from orders.admission.passes import issue_pass, verify_pass
from orders.checkout.purchase import place_orders
from orders.models import Order
from orders.nonces import get_nonces
from orders.outbox.mail import send_due_mail
from orders.outcomes import PurchaseAttempt, Rejection
from orders.shop.cache import TTL_SECONDS
from orders.shop.models import ShopSettings, TermsAcceptance
from orders.shop.terms import accept_terms, find_order_acceptance


def submit_acceptance(client, shop, url="/terms/accept/"):
    return client.post(url, {"version": shop.terms_version_id, "accept": "on"})


@pytest.mark.parametrize("price", [0, 5])
def test_form_orders_only_after_acceptance(client, buyer, configure_shop, make_sale, price):
    shop = configure_shop(terms="No returns.")
    url = f"{make_sale(price=price).get_absolute_url()}buy/?quantity=1"
    form = {"key": "k", "quantity": 1}
    accept_url = client.post(url, form).url
    assert not Order.objects.exists()
    assertContains(client.get(accept_url), "No returns.")
    assert submit_acceptance(client, shop, accept_url).url == url
    assertContains(
        client.post(url, form, follow=True), f'accepted <a href="/terms/{shop.terms_version_id}/">'
    )
    order = Order.objects.get()
    assert find_order_acceptance(order).accepted_at <= order.placed_at


def test_unchecked_box_or_outdated_version_records_nothing(client, buyer, configure_shop):
    outdated, current = configure_shop(terms="No returns."), configure_shop(terms="Free returns.")
    response = client.post("/terms/accept/", {"version": current.terms_version_id})
    assertContains(response, "Accept the terms to continue", status_code=400)
    assertContains(submit_acceptance(client, outdated), "Free returns.", status_code=409)
    assert not TermsAcceptance.objects.exists()


@pytest.mark.parametrize("next_url", ["https://example.com/", "//example.com", "/\\example.com", ""])
def test_acceptance_ignores_external_next_url(client, buyer, configure_shop, next_url):
    assert submit_acceptance(client, configure_shop(terms="A"), f"/terms/accept/?next={next_url}").url == "/"


def test_new_terms_suspend_issued_pass_until_accepted(configure_shop, make_sale, make_buyer):
    sale, buyer = make_sale(price=0), make_buyer()
    attempt = PurchaseAttempt.from_key(sale.pk, buyer.pk, b"k", 1, nonce=get_nonces([buyer.pk])[buyer.pk])
    shop = configure_shop(terms="No returns.")
    accept_terms(make_buyer().pk, shop.terms_version_id)
    assert place_orders(sale, [attempt]).outcomes == [Rejection.BAD_PASS]
    accept_terms(buyer.pk, shop.terms_version_id)
    assert place_orders(sale, [attempt]).outcomes[0].is_new


def test_operator_issued_pass_needs_no_acceptance(configure_shop, make_sale, make_buyer):
    configure_shop(terms="No returns.")
    sale = make_sale(rehearsal=True)
    buyer_id, nonce = verify_pass(sale.pk, issue_pass(sale.pk, make_buyer().pk).encode())
    attempt = PurchaseAttempt.from_key(sale.pk, buyer_id, b"k", 1, nonce=nonce)
    assert place_orders(sale, [attempt]).outcomes[0].is_new


def test_only_new_wording_needs_new_acceptance(client, buyer, configure_shop, make_sale):
    url = f"{make_sale().get_absolute_url()}buy/"
    submit_acceptance(client, configure_shop(terms="No returns."))
    configure_shop(name="Fox", terms="No\r\nreturns.")
    assert client.get(url).status_code == 200
    configure_shop(terms="Free returns.")
    assert client.get(url).url.startswith("/terms/accept/")
    configure_shop(terms="")
    assert client.get(url).status_code == 200


def test_order_keeps_accepted_version_after_terms_change(
    client, buyer, admin_client, configure_shop, make_sale, make_order
):
    submit_acceptance(client, first := configure_shop(terms="No returns."))
    order = make_order(make_sale(), buyer)
    submit_acceptance(client, configure_shop(terms="Free returns."))
    assert find_order_acceptance(order).version_id == first.terms_version_id
    url = f"/terms/{first.terms_version_id}/"
    for reader in (client, admin_client):
        assertContains(reader.get(url), "No returns.")
    assert Client().get(url).status_code == 404
    assertContains(admin_client.get(f"/admin/orders/order/{order.pk}/change/"), f'href="{url}"')


def test_order_older_than_terms_is_payable_only_after_acceptance(
    client, buyer, configure_shop, make_sale, make_order, mailoutbox
):
    url = (order := make_order(make_sale(requires_delivery=False), buyer)).get_absolute_url()
    free_order = make_order(make_sale(price=0), buyer)
    shop = configure_shop(terms="No returns.", payment_instructions="IBAN DE02")
    send_due_mail()
    assert "IBAN" not in mailoutbox[0].body
    assertNotContains(client.get(url), "IBAN")
    accept_url = client.post(f"{url}pay/").url
    assert not order.payments.exists()
    assert submit_acceptance(client, shop, accept_url).url == url
    assertContains(client.get(url), "IBAN")
    assert "/demo/" in client.post(f"{url}pay/").url
    assert (find_order_acceptance(order).buyer, find_order_acceptance(free_order)) == (buyer, None)


@pytest.fixture
def shop_with_terms(configure_shop):
    """Wait for the web processes' caches to expire, both before the test and before the next one."""
    configure_shop(name="Fox", terms="No returns.", accent_color="#ffe600", contact_phone="555 0100")
    time.sleep(TTL_SECONDS)
    yield
    ShopSettings.objects.all().delete()
    time.sleep(TTL_SECONDS)


@pytest.mark.full
def test_browser_accepts_terms_then_orders(open_page, shop_with_terms, make_sale, make_buyer):
    page = open_page(make_buyer())
    page.goto(make_sale(price=0).get_absolute_url())
    terms_link, buy_button = page.get_by_role("link", name="Read the terms"), page.locator("#buy button")
    expect(terms_link).to_be_visible()
    expect(buy_button).to_have_css("background-color", "rgb(255, 230, 0)")
    with page.expect_response("**/pass") as response:
        buy_button.click()
    assert (response.value.status, response.value.json()["code"]) == (403, "terms")
    terms_link.click()
    page.get_by_label("I accept these terms").check()
    assert not Axe().run(page).response["violations"]
    assert not Order.objects.exists()
    page.get_by_role("button", name="Continue").click()
    buy_button.click()
    expect(page.locator("#messages")).to_contain_text("There is nothing to pay")
    assert Order.objects.get().status == "paid"
    assert find_order_acceptance(Order.objects.get())
