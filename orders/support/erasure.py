"""Erases a buyer's personal data. Orders, payments and ledger amounts remain, under an anonymous account."""

import json
import logging

from allauth.account.models import EmailAddress
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.backends.cached_db import SessionStore
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import F, Q
from django.utils.translation import gettext as _

from inventory.models import LedgerEntry
from inventory.stock import invalidate_snapshots
from locks.django.models import Removal
from orders.models import (
    AddressChange,
    Delivery,
    MailLanguage,
    Order,
    OrderStatus,
    OutboxEmail,
    PaymentState,
    Shipment,
)
from orders.support.limits import store_address_digests
from orders.support.models import Erasure
from orders.support.redaction import PLACEHOLDER, collect_identifiers, plan_redactions
from orders.support.search import purge_deleted_terms

# Values of `by` that name a program. A buyer can have the same user name.
SYSTEM_ACTORS = ("demo", "rehearse", "restore", "staff", "stripe")
CHECKPOINT_TIMEOUT_MS = 250  # A checkpoint that waits for readers blocks purchases.

log = logging.getLogger(__name__)


def find_open_orders(buyer: User) -> list[tuple[Order, str]]:
    """Return each order that still needs the buyer's data, with the reason as text for the buyer."""
    conditions = {
        _("It is waiting for payment."): Q(status=OrderStatus.PENDING),
        _("It is paid, and has not been shipped yet."): Q(
            status=OrderStatus.PAID, sale__requires_delivery=True, sale__rehearsal=False, shipment=None
        ),
        _("Its refund has not been completed yet."): Q(payments__state=PaymentState.REFUND_DUE),
        _("A payment for it is still being checked."): Q(payments__state=PaymentState.STARTED)
        | Q(payments__follow_up_at__isnull=False),
    }
    reasons: dict[Order, str] = {}
    for reason, condition in conditions.items():
        for order in Order.objects.filter(condition, buyer=buyer).order_by("pk"):
            reasons.setdefault(order, reason)
    return list(reasons.items())


def validate_erasable(buyer: User) -> None:
    if buyer.is_staff or buyer.is_superuser:
        raise ValidationError(_("A staff account cannot be erased. Remove its staff status first."))
    if open_orders := find_open_orders(buyer):
        reasons = [f"{order.reference}: {reason}" for order, reason in open_orders]
        raise ValidationError([_("Nothing was erased, because these orders are still open."), *reasons])


def erase_buyer(buyer: User, *, by: str = "", reason: str = "") -> bool:
    """Erase `buyer` in one transaction. Return False if the account was already erased.

    Raises ValidationError, and changes nothing, for a staff account or while an order is open.
    """
    validate_erasable(buyer)
    # The table scans run before the transaction, which blocks purchases.
    identifiers = collect_identifiers(buyer)
    redactions = plan_redactions(buyer, identifiers)
    emails = {buyer.email.lower()} - {""}
    emails.update(EmailAddress.objects.filter(user=buyer, verified=True).values_list("email", flat=True))
    session_keys = find_session_keys(buyer, emails)
    actor_names = [] if buyer.username in SYSTEM_ACTORS else [buyer.username]
    for model in LedgerEntry, AddressChange, Removal, Erasure:
        if row_ids := list(model.objects.filter(by__in=actor_names).values_list("pk", flat=True)):
            redactions.append((model.objects.filter(pk__in=row_ids), {"by": f"erased:{buyer.pk}"}))

    with transaction.atomic(durable=True):
        # Order rows before stock rows, as a payment locks them, to prevent a deadlock.
        order_ids = list(buyer.orders.order_by("pk").select_for_update().values_list("pk", flat=True))
        # A purchase that has already authorized the buyer either commits before this, and the second
        # validation finds its order, or fails its version check and then finds the account inactive.
        invalidate_snapshots()
        buyer.refresh_from_db(from_queryset=User.objects.select_for_update(no_key=True))
        validate_erasable(buyer)
        values = {"by": by, "reason": identifiers.broad.sub(PLACEHOLDER, reason)}
        if not Erasure.objects.get_or_create(buyer=buyer, defaults=values)[1]:
            return False
        for rows, values in redactions:
            rows.update(**values)
        for order_model in Delivery, AddressChange, OutboxEmail:
            order_model.objects.filter(order__in=order_ids).delete()
        # The carrier's site maps a tracking number to the recipient.
        Shipment.objects.filter(order__in=order_ids).update(tracking="")
        Session.objects.filter(pk__in=session_keys).delete()
        store_address_digests(buyer, emails)
        anonymize_account(buyer, emails)
    log.info("Buyer %d was erased", buyer.pk)
    for key in session_keys:
        SessionStore().delete(key)  # Deletes the copy in Redis.
    purge_deleted_terms()
    if connection.vendor == "sqlite":
        truncate_write_ahead_log()
    return True


def truncate_write_ahead_log() -> None:
    """Remove the old page versions in SQLite's log. If a reader outlasts the timeout, the log is kept."""
    with connection.cursor() as cursor:
        [timeout_ms] = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MS}")
        try:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {timeout_ms}")


def find_session_keys(buyer: User, emails: set[str]) -> list[str]:
    """Decode every session, since none has a user column. An unfinished sign-in stores only the address."""
    store, markers = SessionStore(), [json.dumps(email) for email in emails]
    markers.append(json.dumps({SESSION_KEY: str(buyer.pk)})[1:-1])
    return [
        key
        for key, data in Session.objects.values_list("session_key", "session_data").iterator()
        if (text := json.dumps(store.decode(data)).lower()) and any(marker in text for marker in markers)
    ]


def anonymize_account(buyer: User, emails: set[str]) -> None:
    """Also revokes the passes: `orders.nonces` has no nonce for an inactive account."""
    EmailAddress.objects.filter(user=buyer).delete()
    # Another account can list one of `emails` as an unverified secondary address.
    EmailAddress.objects.filter(email__in=emails, verified=False).exclude(user__email=F("email")).delete()
    MailLanguage.objects.filter(buyer=buyer).delete()
    buyer.groups.clear()
    buyer.user_permissions.clear()
    buyer.username = f"erased:{buyer.pk}"  # No form accepts a colon in a user name.
    buyer.email = buyer.first_name = buyer.last_name = ""
    buyer.is_active, buyer.last_login = False, None
    buyer.set_unusable_password()
    buyer.save()
