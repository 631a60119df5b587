"""Stripe Checkout. A payment's reference is its session's id, and once paid its PaymentIntent's."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

import stripe
from django.conf import settings
from django.urls import reverse
from django.utils.translation import gettext as _
from stripe.checkout import Session

from orders.models import Payment, PaymentState
from orders.payments.providers import ProviderError, RefundStatus
from orders.payments.reconciliation import reconcile_refunds
from orders.payments.transitions import abandon_payment, record_received_payment

# Stripe's table differs from ISO 4217: ISK and UGX amounts are in hundredths.
NO_DECIMALS = "BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF"
THREE_DECIMALS = "BHD JOD KWD OMR TND"
SESSION_SECONDS = 35 * 60  # Stripe's minimum is 30 minutes, so `check_payment` expires the session earlier.
OPEN_DISPUTE_STATUSES = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review")


def start_payment(payment: Payment) -> str:
    order, base_url = payment.order, settings.SECKILL_BASE_URL
    items = [(order.item_name, order.quantity, order.unit_price)]
    if order.shipping_fee:
        items.append((_("Shipping"), 1, order.shipping_fee))
    with open_api_client() as v1:
        session = v1.checkout.sessions.create(
            {
                "mode": "payment",
                # Managed Payments requires a tax code and can add tax, which changes the amount.
                "managed_payments": {"enabled": False},
                "client_reference_id": str(payment.key),
                "expires_at": int(time.time()) + SESSION_SECONDS,
                "success_url": base_url + reverse("payment_return", args=[payment.key]),
                "cancel_url": base_url + order.get_absolute_url(),
                "payment_intent_data": {"description": order.reference, "metadata": {"order": order.number}},
                "line_items": [
                    {
                        "quantity": quantity,
                        "price_data": {
                            "currency": order.currency.lower(),
                            "unit_amount": int(price * get_minor_units(order.currency)),
                            "product_data": {"name": name, "description": order.reference},
                        },
                    }
                    for name, quantity, price in items
                ],
            },
            {"idempotency_key": str(payment.key)},
        )
    if not Payment.objects.filter(pk=payment.pk, state=PaymentState.STARTED).update(reference=session.id):
        raise ProviderError("The order ended while its Checkout session was being created")
    return str(session.url)


def check_payment(payment: Payment, *, close: bool) -> None:
    if not payment.reference:  # `start_payment` has not returned, so the buyer has no Checkout URL.
        if close:
            abandon_payment(payment)
        return
    with open_api_client() as v1:
        session = v1.checkout.sessions.retrieve(payment.reference)
        if session.status == "open" and close:
            session = v1.checkout.sessions.expire(session.id)
        elif session.status == "complete" and session.payment_status == "unpaid":  # A delayed payment method.
            intent = v1.payment_intents.retrieve(str(session.payment_intent))
            if intent.status in ("requires_payment_method", "canceled"):
                abandon_payment(payment)
    record_session(payment, session)


def sync_refunds(payment: Payment, *, create: bool, retry: bool) -> RefundStatus:
    intent = payment.reference
    with open_api_client() as v1:
        refunds = v1.refunds.list({"payment_intent": intent, "limit": 100}).data
        disputes = v1.disputes.list({"payment_intent": intent, "limit": 100}).data
        status = build_refund_status(payment, refunds, disputes)
        is_blocked = status.in_progress or (status.needs_staff and not retry)
        if not create or is_blocked or status.refunded_amount >= payment.amount:
            return status
        try:
            # The SDK sends a new idempotency key with each call, as Stripe replays a key's error for a day.
            # A repeated call cannot pay twice: Stripe refunds at most the remainder of the charge.
            refund = v1.refunds.create({"payment_intent": intent})
        except stripe.InvalidRequestError as error:
            return replace(status, needs_staff=True, message=f"Refund rejected: {error}")
    return build_refund_status(payment, [refund, *refunds], disputes)


def build_refund_status(
    payment: Payment, refunds: list[stripe.Refund], disputes: list[stripe.Dispute]
) -> RefundStatus:
    minor_units, messages = get_minor_units(payment.currency), []
    amounts: dict[str | None, Decimal] = defaultdict(Decimal)  # By status.
    for refund in refunds:
        amounts[refund.status] += (amount := Decimal(refund.amount) / minor_units)
        reason = getattr(refund, "failure_reason", None) or getattr(refund, "pending_reason", None)
        summary = f"Refund of {amount:.2f} {payment.currency}: {refund.status}"
        messages.append(f"{summary} ({reason})." if reason else f"{summary}.")
    for dispute in disputes:
        amounts[dispute.status] += (amount := Decimal(dispute.amount) / minor_units)
        messages.append(f"Dispute of {amount:.2f} {payment.currency}: {dispute.status} ({dispute.reason}).")
    return RefundStatus(
        refunded_amount=min(amounts["succeeded"] + amounts["lost"], payment.amount),
        pending_amount=amounts["pending"] + amounts["requires_action"],
        dispute_open=any(dispute.status in OPEN_DISPUTE_STATUSES for dispute in disputes),
        dispute_lost=bool(amounts["lost"]),
        needs_staff=bool(amounts["failed"] or amounts["canceled"]),
        message=" ".join(messages),
    )


def handle_event(body: bytes, signature: str) -> None:
    """Raise ValueError unless Stripe signed `body` in the last five minutes."""
    try:
        event = stripe.Webhook.construct_event(body, signature, settings.STRIPE_WEBHOOK_SECRET)
    except stripe.SignatureVerificationError as error:
        raise ValueError(error) from error
    subject = event.data.object
    if isinstance(subject, Session) and (payment := find_session_payment(subject)):
        if event.type == "checkout.session.async_payment_failed":
            abandon_payment(payment)
        record_session(payment, subject)
    elif isinstance(subject, stripe.Refund | stripe.Dispute | stripe.Charge) and subject.payment_intent:
        # Events arrive out of order, so query the current status instead of reading the event's.
        with open_api_client() as v1:
            sessions = v1.checkout.sessions.list({"payment_intent": str(subject.payment_intent)}).data
        for session in sessions:
            if session.payment_status == "paid" and (payment := find_session_payment(session)):
                record_session(payment, session)  # The session's own event may not have arrived yet.
                reconcile_refunds(payment)


def find_session_payment(session: Session) -> Payment | None:
    """Return None for a session of another application on the same Stripe account."""
    try:
        key = UUID(session.client_reference_id or "")
    except ValueError:
        return None
    return Payment.objects.select_related("order__sale").filter(key=key, provider="stripe").first()


def record_session(payment: Payment, session: Session) -> None:
    if session.payment_status == "paid":
        currency = str(session.currency).upper()
        amount = Decimal(session.amount_total or 0) / get_minor_units(currency)
        record_received_payment(payment, amount, currency, str(session.payment_intent))
    elif session.status == "expired":
        abandon_payment(payment)


def get_minor_units(currency: str) -> int:
    return 1 if currency in NO_DECIMALS.split() else 1000 if currency in THREE_DECIMALS.split() else 100


@contextmanager
def open_api_client() -> Iterator["stripe.V1Services"]:
    http_client = stripe.RequestsClient(timeout=5)
    client = stripe.StripeClient(
        settings.STRIPE_SECRET_KEY,
        base_addresses={"api": settings.STRIPE_API_BASE},
        http_client=http_client,
        max_network_retries=1,
    )
    try:
        yield client.v1
    except stripe.StripeError as error:
        raise ProviderError(str(error)) from error
    finally:
        http_client.close()
