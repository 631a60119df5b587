from threading import Thread

import pytest
from django.utils import timezone

from tests.orders.payments import fake_stripe
from tests.orders.payments.fake_stripe import FakeStripe, complete_session, post_webhook


@pytest.fixture
def order(make_sale, make_order):
    return make_order(make_sale(2, limit_per_buyer=2), quantity=2)


@pytest.fixture
def click_pay(client):
    def post_pay_form(order):
        from orders.models import Delivery

        Delivery.objects.get_or_create(order=order, defaults={"name": "Ada", "address": "1 Main Street"})
        client.force_login(order.buyer)
        return client.post(f"/orders/{order.number}/pay/").url

    return post_pay_form


@pytest.fixture
def reconcile_now():
    """Run reconciliation as if every backoff delay had elapsed."""
    from orders.models import Payment
    from orders.payments.reconciliation import reconcile_due_payments

    def reconcile():
        Payment.objects.exclude(follow_up_at=None).update(follow_up_at=timezone.now())
        reconcile_due_payments()

    return reconcile


@pytest.fixture
def get_states():
    """Return the order's status, then each payment's state and any cause of refund."""

    def read_states(order):
        order.refresh_from_db()
        return [order.status, *(f"{p.state} {p.refund_cause}".strip() for p in order.payments.order_by("pk"))]

    return read_states


@pytest.fixture
def stripe(settings, monkeypatch):
    with FakeStripe() as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        settings.STRIPE_API_BASE = server.url
        settings.STRIPE_SECRET_KEY = fake_stripe.SECRET_KEY
        settings.STRIPE_WEBHOOK_SECRET = fake_stripe.WEBHOOK_SECRET
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def open_session(stripe, click_pay):
    return lambda order: stripe.sessions[click_pay(order).removeprefix(f"{stripe.url}/pay/")]


@pytest.fixture
def paid_order(order, open_session):
    complete_session(session := open_session(order))
    post_webhook(session)
    return order
