from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone
from pytest_django.asserts import assertContains, assertNotContains

from inventory.models import Stock
from orders.lifecycle import cancel_pending_order, expire_overdue_orders, refund_paid_order
from orders.models import Delivery, Order
from orders.payments.staff import record_payment
from orders.payments.transitions import mark_refunded
from seckill.storefront.my_orders import build_timeline
from tests.purchase_helpers import run_concurrently

ADDRESS = {
    "name": "<i>Ada",
    "address": "12 Harbour Road",
    "city": "Leith",
    "postal_code": "EH6",
    "country": "GB",
}


@pytest.fixture
def order(buyer, make_sale, make_order):
    return make_order(make_sale(limit_per_buyer=5), buyer, 2)


def get_timeline_texts(order):
    order.refresh_from_db()
    return [text for _, text in build_timeline(order)]


def test_order_of_another_buyer_returns_404(client, order, admin_client):
    url = order.get_absolute_url()
    for path in (url, f"{url}status", f"{url}cancel/"):
        assert client.get(path).status_code == 200
        assert admin_client.get(path).status_code == admin_client.post(path, ADDRESS).status_code == 404
        assert Client().get(path).url.startswith("/accounts/login/")
    assertContains(client.get("/orders/"), url)
    assertNotContains(admin_client.get("/orders/"), url)
    assert Order.objects.get().status == "pending"
    assert not Delivery.objects.exists()


def test_personal_pages_are_not_cacheable(client, order):
    url, buy = order.get_absolute_url(), f"/sales/{order.sale.slug}/buy/"
    for path in ("/orders/", url, f"{url}status", f"{url}cancel/", buy, "/accounts/email/", "/missing/"):
        assert {"private", "no-store"} <= set(client.get(path)["Cache-Control"].split(", "))


def test_order_keeps_its_price_and_currency(client, order, settings):
    settings.SECKILL_CURRENCY = "EUR"
    order.sale.price = 50
    order.sale.save()
    assertContains(client.get(order.get_absolute_url()), "$19.80")


def test_delivery_details_are_saved_updated_and_prefilled(client, order, make_order):
    version = client.post(order.get_absolute_url(), ADDRESS, follow=True).context["form"]["version"].value()
    page = client.post(order.get_absolute_url(), {**ADDRESS, "phone": "555", "version": version}, follow=True)
    assert Delivery.objects.get().phone == "555"
    assertContains(page, "<address>&lt;i&gt;Ada")
    assertContains(client.get(make_order(order.sale, order.buyer).get_absolute_url()), "12 Harbour Road")
    client.force_login((other := make_order(order.sale)).buyer)
    assertNotContains(client.get(other.get_absolute_url()), "12 Harbour Road")


def test_pay_requires_complete_address(client, order):
    url = order.get_absolute_url()
    assertContains(client.post(url, {"pay": "", "name": "Ada"}), 'value="Ada"', status_code=400)
    assert client.post(url, {"pay": ""}).status_code == 400
    assertContains(client.post(f"{url}pay/", follow=True), "Enter the delivery address before you pay.")
    assert not order.payments.exists()
    response = client.post(url, {"pay": "", **ADDRESS})
    assert (response.status_code, response.url) == (307, f"{url}pay/")
    assert client.post(response.url).url.startswith("/payments/")


def test_concurrent_identical_delivery_posts_both_succeed(client, order):
    url, second_client = order.get_absolute_url(), Client()
    second_client.force_login(order.buyer)

    def post_address(buyer_client):
        return buyer_client.post(url, ADDRESS).status_code

    assert run_concurrently(lambda: post_address(client), lambda: post_address(second_client)) == [302, 302]
    assert Delivery.objects.get().address == ADDRESS["address"]


def test_ended_order_rejects_address(client, order):
    cancel_pending_order(order)
    assertContains(client.post(order.get_absolute_url(), ADDRESS, follow=True), "This order was cancelled")
    assert not Delivery.objects.exists()


def test_second_cancellation_returns_no_units(client, order):
    url = f"{order.get_absolute_url()}cancel/"
    assertNotContains(client.post(url, follow=True), "Nothing was changed")
    assertContains(client.post(url, follow=True), "Nothing was changed")
    assert Stock.objects.get().available == 10


def test_ledger_omits_buyer_who_cancels(client, order):
    client.post(f"{order.get_absolute_url()}cancel/")
    entry = order.sale.ledger.get(reason="cancelled")
    assert (entry.by, entry.note) == ("", "")


def test_page_without_provider_shows_offline_payment_instructions(client, order, settings):
    assertContains(client.get(order.get_absolute_url()), "Pay now")
    settings.SECKILL_DEMO = False
    page = client.get(order.get_absolute_url())
    assertContains(page, "This shop takes no payments online")
    assertNotContains(page, "Pay now")
    assertContains(page, "data-paying")  # order.js then polls for the payment.


def test_timeline_lists_late_payment_and_its_refund(order):
    Order.objects.update(pay_by=timezone.now() - timedelta(seconds=1))
    expire_overdue_orders()
    payment = record_payment(order, "cash")
    assert get_timeline_texts(order) == [
        "You placed the order.",
        "The time to pay ran out, and the units went back on sale.",
        "We received your payment of $19.80.",
        "We are returning your payment of $19.80. It arrived after the order had ended.",
    ]
    mark_refunded(payment)
    assert get_timeline_texts(order)[3:] == [
        "We returned your payment of $19.80. It arrived after the order had ended."
    ]


def test_refund_is_shown_as_refunded_only_after_payment_is_returned(client, order):
    payment = record_payment(order, "cash")
    refund_paid_order(order, restock=False)
    assert get_timeline_texts(order)[2:] == [
        "The shop cancelled the order.",
        "We are returning your payment of $19.80.",
    ]
    for path in (order.get_absolute_url(), "/orders/"):
        assertContains(response := client.get(path), "Refund in progress")
        assert "refunded" not in response.text.lower()
    mark_refunded(payment)
    assertContains(client.get(order.get_absolute_url()), "This order was refunded")
    assertContains(client.get("/orders/"), "Refunded")


@pytest.mark.parametrize(("payment_count", "label"), [(1, "Checking the payment"), (0, "Not paid in time")])
def test_pending_order_past_deadline_offers_no_payment(client, order, payment_count, label):
    url = order.get_absolute_url()
    client.post(url, ADDRESS)
    for _ in range(payment_count):
        client.post(f"{url}pay/")
    Order.objects.update(pay_by=timezone.now())
    for path in (url, "/orders/"):
        assertContains(response := client.get(path), label)
        assertNotContains(response, "Pay by")
        assertNotContains(response, "Pay now")


def test_stale_unedited_form_pays_without_overwriting_newer_address(client, order):
    url, details = order.get_absolute_url(), {**ADDRESS, "address": "12 Harbour Road\r\nLeith"}
    version = client.post(url, details, follow=True).context["form"]["version"].value()
    client.post(url, {**details, "address": "9 New Street", "version": version})
    assert client.post(url, {**details, "version": version, "pay": ""}).status_code == 307
    assert Delivery.objects.get().address == "9 New Street"


def test_timeline_lists_partial_refund(order):
    record_payment(order, "cash")
    order.payments.update(refunded_amount=5)
    assert get_timeline_texts(order)[2:] == ["We returned $5.00 of your payment."]


def test_cancellation_with_unresolved_payment_shows_reason(client, order, monkeypatch):
    client.post(order.get_absolute_url(), ADDRESS)
    client.post(f"{order.get_absolute_url()}pay/")
    monkeypatch.setattr("orders.lifecycle.reconcile_payment", lambda payment, close: None)
    assertContains(client.post(f"{order.get_absolute_url()}cancel/", follow=True), "it was not cancelled")
    assert Order.objects.get().status == "pending"
