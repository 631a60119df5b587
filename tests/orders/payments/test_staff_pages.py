"""What staff see of Stripe's limits, errors and refunds."""

from decimal import Decimal
from io import BytesIO
from uuid import uuid4

import pytest
from django.forms import modelform_factory

from inventory.importing.run import import_sales
from inventory.models import Sale
from orders.lifecycle import refund_paid_order
from orders.payments.reconciliation import has_provider_problems
from seckill.admin.sale_form import SaleForm


@pytest.fixture
def staff_client(make_client, make_buyer):
    staff_client = make_client()
    staff_client.force_login(make_buyer(is_staff=True, is_superuser=True))
    return staff_client


@pytest.mark.parametrize(
    ("price", "stripe_key", "is_rejected"), [("0.49", "sk", True), ("0.50", "sk", False), ("0.01", "", False)]
)
def test_form_and_import_reject_price_under_minimum(db, settings, price, stripe_key, is_rejected):
    settings.STRIPE_SECRET_KEY = stripe_key
    sheet = (
        f"slug,sku,name,price,units,opens_at,closes_at\na,a,A,{price},1,2099-01-01 10:00,2099-01-01 11:00\n"
    )
    errors = import_sales(BytesIO(sheet.encode())).errors
    assert ("at least 0.50 USD" in str(errors), Sale.objects.exists()) == (is_rejected, not is_rejected)
    form = modelform_factory(Sale, SaleForm, fields=["price"])({"price": price})
    assert ("at least 0.50 USD" in str(form.errors)) == is_rejected


def test_session_error_is_shown_to_staff(stripe, staff_client, make_sale, make_order, click_pay):
    click_pay(make_order(make_sale()))
    assert not has_provider_problems()
    click_pay(make_order(make_sale(price=Decimal("0.01"))))
    assert has_provider_problems()
    assert "must be at least $0.50 USD" in staff_client.get("/admin/orders/payment/?error=yes").text


def test_staff_retry_failed_refund_and_cannot_confirm_pending_one(
    stripe, staff_client, paid_order, reconcile_now
):
    def post_action(name):
        url = f"/admin/orders/payment/{name}/?ids={paid_order.payments.get().pk}"
        return staff_client.post(url, {"reason": "Asked", "key": uuid4()}, follow=True).text

    stripe.refund_status = "failed"
    refund_paid_order(paid_order, restock=True)
    reconcile_now()
    stripe.refund_status = "pending"
    assert "Refund requested again" in post_action("retry")
    assert "does not apply" in post_action("retry")
    assert "do not give it back by hand" in post_action("confirm")
    stripe.down = True
    assert "Service unavailable" in post_action("confirm")
    assert (paid_order.payments.get().state, len(stripe.refunds)) == ("refund_due", 2)
