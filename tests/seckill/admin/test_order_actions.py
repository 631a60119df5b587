import csv
from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from inventory.models import Sale
from orders.lifecycle import expire_overdue_orders
from orders.models import Order, Payment
from orders.reports.audit import audit_sales

ORDER = "orders/order"


@pytest.fixture
def expired_order(make_sale, make_order):
    order = make_order(make_sale(1))
    Order.objects.update(pay_by=timezone.now())
    expire_overdue_orders()
    yield order
    assert audit_sales(Sale.objects.all()) == []


def get_payments():
    return [f"{payment.amount} {payment.state}" for payment in Payment.objects.order_by("pk")]


def test_payment_revives_expired_order_if_units_are_available(manager, expired_order):
    manager.submit_action(ORDER, "pay", expired_order, reference="Transfer 1")
    assert (Order.objects.get().status, get_payments()) == ("paid", ["9.90 counted"])


def test_payment_for_resold_units_needs_confirmation(manager, expired_order, make_order):
    make_order(expired_order.sale)
    assert "Units available: 0" in manager.submit_action(ORDER, "pay", expired_order, reference="Transfer 1")
    assert get_payments() == []
    manager.submit_action(ORDER, "pay", expired_order, reference="Transfer 1", allow_refund="on")
    assert get_payments() == ["9.90 refund_due"]


def test_wrong_amount_and_second_payment_need_confirmation(manager, make_sale, make_order):
    order = make_order(make_sale())
    assert "Nothing was recorded" in manager.submit_action(ORDER, "pay", order, reference="1", amount="9.09")
    manager.submit_action(ORDER, "pay", order, reference="1", amount="9.90")
    assert "already recorded: $9.90" in manager.submit_action(ORDER, "pay", order, reference="1", amount="5")
    assert "already paid" in manager.submit_action(ORDER, "pay", order, reference="2", amount="99.95")
    manager.submit_action(ORDER, "pay", order, reference="2", amount="99.95", allow_refund="on")
    assert get_payments() == ["9.90 counted", "99.95 refund_due"]


def test_reference_of_another_order_needs_confirmation(manager, make_sale, make_order):
    first, second = make_order(make_sale()), make_order(make_sale())
    manager.submit_action(ORDER, "pay", first, reference="Transfer 1")
    assert f"for order {first}" in manager.submit_action(ORDER, "pay", second, reference="transfer 1")
    assert len(get_payments()) == 1
    manager.submit_action(ORDER, "pay", second, reference="Transfer 1", allow_shared_reference="on")
    assert get_payments() == ["9.90 counted"] * 2


def test_extension_revives_and_never_shortens_hold(manager, expired_order):
    assert "Revived" in manager.submit_action(ORDER, "extend", expired_order, minutes=30)
    assert "Held until" in manager.submit_action(ORDER, "extend", expired_order, minutes=120)
    assert "already held" in manager.submit_action(ORDER, "extend", expired_order, minutes=5)
    assert Order.objects.get(status="pending").pay_by > timezone.now() + timedelta(minutes=119)


def test_only_manager_exports_payments(manager, make_staff, make_sale, make_paid_order):
    order, other_order = make_paid_order(make_sale()), make_paid_order(make_sale())
    url = f"/admin/orders/payment/export/{order.sale_id}/"
    selection = {"action": "export", "index": 0, "_selected_action": [other_order.payments.get().pk]}
    for response, expected in (
        (manager.get(url), order),
        (manager.post("/admin/orders/payment/", selection), other_order),
    ):
        rows = csv.DictReader(response.getvalue().decode().splitlines())
        assert [row["order"] for row in rows] == [expected.number]
    support = make_staff("support")
    assert support.get(url).status_code == 403
    assert not support.post("/admin/orders/payment/", selection).streaming


@pytest.mark.full
def test_staff_revive_and_pay_order_in_browser(browser, web, manager, expired_order):
    with browser.new_context(base_url=web.url) as context:
        cookies = [
            {"name": name, "value": cookie.value, "url": web.url} for name, cookie in manager.cookies.items()
        ]
        context.add_cookies(cookies)
        page = context.new_page()
        page.goto(f"/admin/{ORDER}/{expired_order.pk}/change/")
        expect(page.get_by_text("No address.")).to_be_visible()
        page.get_by_role("link", name="Give more time to pay").click()
        page.get_by_label("Reason").fill("The transfer is late")
        page.get_by_label("Reason").press("Enter")
        expect(page.locator(".messagelist")).to_contain_text("Revived", timeout=30_000)
        page.get_by_role("link", name="Record a payment").click()
        for label, text in {"Reason": "Statement", "Amount received": "9.09"}.items():
            page.get_by_label(label).fill(text)
        page.get_by_label("Reference", exact=True).fill("Transfer 1")
        page.get_by_label("Reason").press("Enter")
        expect(page.get_by_text("Nothing was recorded")).to_be_visible(timeout=30_000)
        page.get_by_label("Amount received").fill("9.90")
        page.get_by_label("Reason").press("Enter")
        expect(page.locator(".messagelist")).to_contain_text("Payment Transfer 1 recorded", timeout=30_000)
    assert Order.objects.get().status == "paid"
