"""The mail outbox. Each row is inserted with the change that it reports, so an outage loses no mail."""

import logging
from collections.abc import Iterable
from smtplib import SMTPRecipientsRefused

from django.conf import settings
from django.core.mail import EmailMessage, get_connection
from django.template.loader import render_to_string
from django.utils import timezone, translation

from inventory.formatting import format_money, format_time
from inventory.models import Sale
from orders.backoff import get_retry_time
from orders.models import (
    EmailTopic,
    MailLanguage,
    Order,
    OrderStatus,
    OutboxEmail,
    Payment,
    PaymentState,
    ShippingRate,
)
from orders.shop.mail import sign_message

MAIL_BATCH_SIZE = 50
# About one hour of backoff. A 5xx error is retried because a misconfigured server also returns it.
MAX_PERMANENT_ERROR_RETRIES = 8

log = logging.getLogger(__name__)


def enqueue_order_mail(
    sale: Sale, order_ids: Iterable[int], topic: EmailTopic, payment: Payment | None = None
) -> None:
    """Call it in the transaction that makes the change."""
    if not sale.rehearsal:
        OutboxEmail.objects.bulk_create(
            OutboxEmail(order_id=pk, topic=topic, payment=payment) for pk in order_ids
        )


def save_mail_language(buyer_id: int, code: str) -> None:
    if not MailLanguage.objects.filter(buyer=buyer_id, code=code).exists():
        MailLanguage.objects.update_or_create(buyer_id=buyer_id, defaults={"code": code})


def send_due_mail() -> int:
    """Send one batch, and return the number of rows processed."""
    due = OutboxEmail.objects.filter(send_at__lte=timezone.now()).order_by("send_at", "pk")
    related = ("payment", "order__buyer", "order__sale__product", "order__delivery", "order__shipment")
    emails = list(due.select_related(*related)[:MAIL_BATCH_SIZE])
    if not emails:
        return 0
    buyer_ids = [email.order.buyer_id for email in emails]
    languages = dict(MailLanguage.objects.filter(buyer__in=buyer_ids).values_list("buyer", "code"))
    processed_ids = []
    with get_connection() as connection:
        for email in emails:
            try:
                with translation.override(languages.get(email.order.buyer_id, settings.LANGUAGE_CODE)):
                    if email.order.buyer.email and is_current(email):
                        connection.send_messages([build_message(email)])
            except (OSError, ValueError) as error:
                handle_send_error(email, error)
                break  # The connection may be broken; the next batch opens another.
            processed_ids.append(email.pk)
        # Deleted after sending: a crash in between repeats a mail, and never loses one.
        OutboxEmail.objects.filter(pk__in=processed_ids).delete()
    return max(len(processed_ids), 1)


def is_current(email: OutboxEmail) -> bool:
    """Return whether `email` is still true. After a backlog or a retry, the order may have changed."""
    order = email.order
    if email.payment:
        return (email.payment.state == PaymentState.REFUNDED) == (email.topic == EmailTopic.REFUNDED)
    if email.topic == EmailTopic.PLACED:
        return order.status == OrderStatus.PENDING and timezone.now() < order.pay_by
    if email.topic == EmailTopic.SHIPPED:
        return order.status == OrderStatus.PAID and hasattr(order, "shipment")
    return order.status == email.topic  # The remaining topics are named after an order status.


def handle_send_error(email: OutboxEmail, error: Exception) -> None:
    if isinstance(error, SMTPRecipientsRefused):
        is_permanent = all(code >= 500 for code, _text in error.recipients.values())
    else:
        is_permanent = isinstance(error, ValueError)  # Django cannot write the address into a header.
    if is_permanent and email.tries >= MAX_PERMANENT_ERROR_RETRIES:
        log.error("Order %s: the mail %r is dropped: %r", email.order, email.topic, error)
        email.delete()
        return
    log.warning("Order %s: the mail %r will be retried: %r", email.order, email.topic, error)
    OutboxEmail.objects.filter(pk=email.pk).update(send_at=get_retry_time(email.tries), tries=email.tries + 1)


def is_fee_open(order: Order) -> bool:
    """Return whether a shipping fee may still be added, because `order` has no country yet."""
    if not order.sale.requires_delivery or (hasattr(order, "delivery") and order.delivery.country):
        return False
    return ShippingRate.objects.filter(currency=order.currency, fee__gt=0).exists()


def build_message(email: OutboxEmail) -> EmailMessage:
    """The template's first paragraph is the subject."""
    order, payment = email.order, email.payment
    context = {
        "order": order,
        "product": order.item_name,
        "payment": payment,
        "is_fee_open": email.topic == EmailTopic.PLACED and is_fee_open(order),
        "deadline": format_time(order.pay_by),
        "amount": format_money(payment.amount if payment else order.total, (payment or order).currency),
        "url": settings.SECKILL_BASE_URL + order.get_absolute_url(),
    }
    subject, _, body = render_to_string(f"mail/{email.topic}.txt", context).strip().partition("\n\n")
    return sign_message(EmailMessage(subject, body, to=[order.buyer.email]))
