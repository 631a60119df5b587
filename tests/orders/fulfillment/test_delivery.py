from decimal import Decimal

import pytest
from pytest_django.asserts import assertContains, assertNotContains

from inventory.models import Sale, Stock
from orders.fulfillment.addresses import COUNTRY_CODES, format_address
from orders.fulfillment.shipments import Parcel, save_shipments
from orders.lifecycle import refund_paid_order
from orders.models import Delivery, Order, ShippingRate
from orders.outbox.mail import send_due_mail
from orders.payments.staff import record_payment
from orders.reports.audit import audit_sales
from tests.orders.payments.fake_stripe import complete_session, post_webhook
from tests.purchase_helpers import run_concurrently


def start_payment(client, order):
    return client.post(f"{order.get_absolute_url()}pay/").url


def start_session(client, order, stripe):
    return stripe.sessions[start_payment(client, order).rpartition("/")[2]]


@pytest.mark.parametrize(
    ("country", "required"),
    [
        ("US", {"city", "region", "postal_code"}),
        ("CN", {"city", "region"}),
        ("DE", {"city", "postal_code"}),
        ("HK", {"region"}),
    ],
)
def test_required_fields_depend_on_country(order, post_address, country, required):
    response = post_address(order, country, city="", region="", postal_code="")
    assert set(response.context["form"].errors) == required
    assert (
        post_address(
            order, country, **dict.fromkeys({"city", "region", "postal_code"} - required, "")
        ).status_code
        == 302
    )


def test_every_country_layout_includes_each_field_once():
    values = {name: f"<{name}>" for name in ("address", "city", "region", "postal_code")}
    for country in COUNTRY_CODES:
        assert sorted(format_address(values | {"country": country}, "").split()) == sorted(values.values())


@pytest.mark.parametrize("country", ["Antarctica", "ZZ", "*", "", '"><b>', "FR"])
def test_unknown_or_unlisted_country_is_rejected(order, rates, post_address, country):
    assertNotContains(post_address(order, country), '"><b>', status_code=400)
    assert not Delivery.objects.exists()


def test_other_countries_rate_applies_to_unlisted_country(order, rates, post_address):
    ShippingRate.objects.create(country="*", fee=30)
    post_address(order, "FR")
    assert order.total == Decimal("49.80")


def test_rate_in_other_currency_is_not_charged(order, post_address):
    ShippingRate.objects.create(country="US", fee=700, currency="JPY")
    assert post_address(order).status_code == 302
    assert order.shipping_fee == 0


def test_country_without_rate_in_order_currency_has_other_countries_fee(order, post_address):
    ShippingRate.objects.create(country="US", fee=700, currency="JPY")
    ShippingRate.objects.create(country="*", fee=30)
    post_address(order)
    assert order.shipping_fee == 30


def test_sale_page_lists_destinations_and_fees(client, order, rates):
    page = client.get(order.sale.get_absolute_url())
    assertContains(page, "<dt>Canada, United States</dt><dd>$5.00</dd>")
    assertContains(page, "<dt>China</dt><dd>No fee</dd>")


def test_fee_is_charged_counted_as_revenue_and_refunded(
    client, order, rates, post_address, stripe, reconcile_now
):
    post_address(order, "DE")
    session = start_session(client, order, stripe)
    assert session["amount_total"] == 3230
    assert list(session["metadata"].values()) == [f"{order.sale.product.name} (M)", "Shipping"]
    complete_session(session)
    post_webhook(session)
    assert (Stock.objects.get().revenue_cents, audit_sales(Sale.objects.all())) == (3230, [])
    Order.objects.update(shipping_fee=5)
    assert {finding.kind for finding in audit_sales(Sale.objects.all())} == {"stock", "payment"}
    Order.objects.update(shipping_fee=Decimal("12.50"))
    order.shipping_fee = 0  # As if it was read before the address was saved.
    refund_paid_order(order, restock=True)
    reconcile_now()
    assert [refund["amount"] for refund in stripe.refunds] == [3230]
    assert (Stock.objects.get().revenue_cents, audit_sales(Sale.objects.all())) == (0, [])


def test_fee_change_closes_started_payment(client, order, rates, post_address, stripe):
    post_address(order)
    session = start_session(client, order, stripe)
    post_address(order, "CA")
    assert session["status"] == "open"  # The fee is the same.
    post_address(order, "DE")
    assert (session["status"], order.total) == ("expired", Decimal("32.30"))


def test_fee_change_is_rejected_if_started_payment_has_succeeded(client, order, rates, post_address, stripe):
    post_address(order)
    complete_session(start_session(client, order, stripe))
    assertContains(post_address(order, "DE"), "another fee than you paid", status_code=400)
    assert (order.status, order.shipping_fee, order.delivery.country) == ("paid", 5, "US")


def test_fee_change_is_rejected_while_provider_is_unreachable(client, order, rates, post_address, stripe):
    post_address(order)
    start_session(client, order, stripe)
    stripe.down = True
    assertContains(post_address(order, "DE"), "may be on its way", status_code=400)
    assert (order.shipping_fee, order.delivery.country) == (5, "US")


def test_late_payment_of_previous_total_is_refunded(client, order, rates, post_address):
    post_address(order, "CN")
    url = start_payment(client, order)
    post_address(order, "DE")
    client.post(url, {"outcome": "succeed"})
    assert (Order.objects.get().status, order.payments.get().refund_cause) == ("pending", "wrong_amount")


def test_concurrent_payment_and_country_change_leave_consistent_total(client, order, rates, post_address):
    post_address(order)
    stale_order = Order.objects.get()
    run_concurrently(lambda: post_address(order, "DE"), lambda: record_payment(stale_order, "transfer"))
    order.refresh_from_db()
    assert (order.status, order.delivery.country, order.shipping_fee) in [
        ("paid", "US", 5),
        ("pending", "DE", 12.5),
    ]
    assert audit_sales(Sale.objects.all()) == []


def test_staff_payment_requires_amount_if_total_changed(order, rates, post_address, manager):
    post_address(order)
    form = manager.get(f"/admin/orders/order/pay/?ids={order.pk}").context["form"]
    fields = {"reference": "Transfer 1", "displayed_total": form["displayed_total"].value()}
    post_address(order, "DE")
    assert "The total changed" in manager.submit_action("orders/order", "pay", order, **fields)
    assert not order.payments.exists()
    manager.submit_action("orders/order", "pay", order, amount="32.30", **fields)
    assert Order.objects.get().status == "paid"


def test_staff_payment_form_reports_missing_fee(order, rates, post_address, manager):
    url = f"/admin/orders/order/pay/?ids={order.pk}"
    assert "has no shipping fee" in manager.get_text(url)
    post_address(order)
    assert "has no shipping fee" not in manager.get_text(url)


def test_rate_change_does_not_affect_saved_country(order, rates, post_address):
    post_address(order)
    ShippingRate.objects.filter(country="US").delete()
    assert post_address(order, address="2 Main St").status_code == 302
    assert order.shipping_fee == 5


def test_paid_order_accepts_only_country_with_same_fee(rates, paid_order, post_address):
    assert [post_address(paid_order, country).status_code for country in ("DE", "CN", "CA")] == [
        400,
        400,
        302,
    ]
    assert paid_order.total == Decimal("24.80")


def test_first_address_of_paid_order_keeps_total(order, rates, post_address):
    record_payment(order, "transfer")
    assert post_address(order, "DE").status_code == 302
    assert (order.shipping_fee, audit_sales(Sale.objects.all())) == (0, [])


def test_free_order_has_no_fee(client, rates, make_sale, make_order, post_address, mailoutbox):
    client.force_login((order := make_order(make_sale(price=0))).buyer)
    send_due_mail()
    assert "nothing to pay" in mailoutbox[0].body
    assert [post_address(order, country).status_code for country in ("US", "DE", "FR")] == [302, 302, 400]
    assert order.total == 0
    assertNotContains(client.get(order.get_absolute_url()), "Paid")


def test_order_without_delivery_is_paid_without_address(client, rates, make_sale, make_order):
    client.force_login((order := make_order(make_sale(requires_delivery=False))).buyer)
    assertNotContains(client.get(order.get_absolute_url()), "Recipient")
    assert client.post(order.get_absolute_url(), {"pay": ""}).status_code == 307
    page = client.post(start_payment(client, order), {"outcome": "succeed"}, follow=True)
    assertContains(page, "nothing more for you to do")


def test_free_text_address_needs_country_only_if_shop_has_rates(client, order):
    Delivery.objects.create(order=order, name="王芳", address="杭州市\n西湖区 1 号")
    assertContains(client.get(order.get_absolute_url()), "王芳<br>杭州市<br>西湖区 1 号</address>")
    assert start_payment(client, order).startswith("/payments/")
    ShippingRate.objects.create(country="CN", fee=3)
    assert start_payment(client, order) == order.get_absolute_url()


def test_placed_mail_announces_open_fee(order, rates, mailoutbox):
    send_due_mail()
    assert "Shipping is added" in mailoutbox[0].body
    assert order.reference in mailoutbox[0].body
    assert mailoutbox[0].subject.endswith("(M)")


def test_shipped_order_keeps_address_and_lists_earlier_changes(client, paid_order, post_address):
    post_address(paid_order, address="2 Oak St")
    save_shipments({paid_order.pk: Parcel("UPS", "1Z9")}, allow_untracked=False)
    post_address(paid_order, address="3 Elm St")
    page = client.get(paid_order.get_absolute_url())
    assertContains(page, "can no longer be edited")
    assertContains(page, "It was: Ada, 1 Main St, Salem MA 01970, United States")
    assertNotContains(page, "Recipient")
    assert paid_order.delivery.address == "2 Oak St"
    assert client.get(f"{paid_order.get_absolute_url()}status").json()["status"] == "paid"
