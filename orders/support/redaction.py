"""Redact a buyer's personal data from admin log entries, ledger notes and typed payment references.

Text about the buyer's own rows is redacted entirely, because it can contain any personal data. In other
text, only the buyer's identifiers are replaced.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

from allauth.account.models import EmailAddress
from django.conf import settings
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.db.models import Model, QuerySet
from django.utils import translation

from inventory.models import LedgerEntry, LedgerReason
from orders.models import AddressChange, Delivery, Order, OrderStatus, Payment
from orders.support.buyers import get_log_entries
from orders.support.search import CJK_CHARACTER, PHONE_KEY_LENGTH, extract_phone_digits

PLACEHOLDER = "[erased]"
IBAN = r"(?<![a-z0-9])[a-z]{2}\d\d(?: ?[a-z0-9]{4}){2}(?: ?\d{4}){1,5}(?: ?\d{1,3})?"
EMAIL = r"[a-z0-9._+-]+@[a-z0-9-]+(?:\.[a-z0-9-]+)+"
NO_MATCH = "(?!)"
MIN_IDENTIFIER_LENGTH = 5  # A CJK character counts 3, its length in UTF-8.
LOCAL_PHONE_LENGTH = 7

RowUpdate = tuple[QuerySet[Any], dict[str, str]]


@dataclass(frozen=True)
class Identifiers:
    values: set[str]  # Addresses, names, street lines, phones and tracking numbers, in lower case.
    specific: re.Pattern[str]  # Matches those that identify the buyer in any text.
    broad: re.Pattern[str]  # For text about the buyer: also each word of a name, any address or IBAN.


def collect_identifiers(buyer: User) -> Identifiers:
    deliveries = list(Delivery.objects.filter(order__buyer=buyer))
    history = AddressChange.objects.filter(order__buyer=buyer).values_list("previous", flat=True)
    # A history entry starts with the recipient. Its city and country lines identify nobody.
    previous_details = [text.splitlines() for text in history if text]
    names = {buyer.username, buyer.get_full_name(), *(delivery.name for delivery in deliveries)}
    names.update(lines[0] for lines in previous_details)
    lines = {line for delivery in deliveries for line in [*delivery.address.splitlines(), delivery.phone]}
    lines.update(line for details in previous_details for line in details[1:] if re.search(r"\d", line))
    emails = {buyer.email, *EmailAddress.objects.filter(user=buyer).values_list("email", flat=True)}
    tracking = Order.objects.filter(buyer=buyer, shipment__isnull=False).values_list("shipment__tracking")
    values = {value.strip().lower() for value in [*names, *lines, *emails, *(row[0] for row in tracking)]} - {
        ""
    }
    # One plain word, such as the user name "refund" or the line "london", also occurs in unrelated text.
    specific = [
        value
        for value in values
        if len(value.encode()) >= MIN_IDENTIFIER_LENGTH and not re.fullmatch("[a-z]+", value)
    ]
    words = [word for name in names for word in re.findall(r"[^\W\d_]{2,}", name)]
    broad = f"{EMAIL}|{IBAN}|{build_pattern([*values, *words])}"
    return Identifiers(values, re.compile(build_pattern(specific), re.I), re.compile(broad, re.I))


def build_pattern(values: Iterable[str]) -> str:
    """Match any of `values` as whole words, longest first, and a phone number in any spelling."""
    patterns = []
    for value in sorted(values, key=len, reverse=True):
        digits = extract_phone_digits(value).lstrip("0")
        if len(digits) >= PHONE_KEY_LENGTH and re.fullmatch(r"[\W\d]+", value):
            pattern = r"\W{0,2}".join(digits[-LOCAL_PHONE_LENGTH:])
            codes = "".join(rf"(?:{digit}\W{{0,2}})?" for digit in digits[:-LOCAL_PHONE_LENGTH])
            patterns.append(rf"\+?{codes}{pattern}(?!\d)")
            continue
        pattern = r"\s+".join(map(re.escape, value.split()))
        if CJK_CHARACTER.search(value):
            patterns.append(pattern)
        elif "@" in value:  # jo.ann@example.com is another address than ann@example.com.
            patterns.append(rf"(?<![a-z0-9._+-]){pattern}(?![.-]?[a-z0-9])")
        else:
            patterns.append(rf"(?<![a-z0-9]){pattern}(?![a-z0-9@])")
    return "|".join(patterns) or NO_MATCH


def plan_redactions(buyer: User, identifiers: Identifiers) -> list[RowUpdate]:
    """Return the rows to update, each with its new values. This scans three tables, and writes nothing."""
    return [
        *plan_log_redactions(buyer, identifiers),
        *plan_ledger_redactions(buyer, identifiers),
        *plan_payment_redactions(buyer, identifiers),
    ]


def plan_log_redactions(buyer: User, identifiers: Identifiers) -> Iterator[RowUpdate]:
    own_ids = set(get_log_entries(buyer).values_list("pk", flat=True))
    order_type = ContentType.objects.get_for_model(Order)
    reason_labels = []
    for language, _name in settings.LANGUAGES:
        with translation.override(language):
            reason_labels.append(re.escape(f" {translation.gettext('Reason')}: "))
    reason_label = re.compile("|".join(reason_labels))

    def redact_query(match: re.Match[str]) -> str:
        term = unquote_plus(match[0]).strip().lower()
        is_personal = identifiers.specific.search(term) or any(term in value for value in identifiers.values)
        return PLACEHOLDER if is_personal else match[0]

    for entry in LogEntry.objects.iterator():
        subject, message = entry.object_repr, entry.change_message
        if entry.pk in own_ids:
            subject = subject if entry.content_type_id == order_type.pk else PLACEHOLDER
            message = (
                message if message.startswith("[") else PLACEHOLDER
            )  # Django's JSON has only field names.
        else:
            # The buyer chose the identifiers, so a recipient named "Refund ordered" must not erase what
            # staff did to other orders: a message with a reason is searched only from there.
            start = label.end() if (label := reason_label.search(message)) else 0
            message = re.sub(r"(?<=[?&]q=)[^&\s]+", redact_query, message)  # The URL of an exported list.
            message = message[:start] + identifiers.specific.sub(PLACEHOLDER, message[start:])
            if entry.is_deletion():  # The deleted row may have been one of the buyer's addresses.
                subject = identifiers.specific.sub(PLACEHOLDER, subject)[:200]
        yield from plan_update(entry, object_repr=subject, change_message=message)


def plan_ledger_redactions(buyer: User, identifiers: Identifiers) -> Iterator[RowUpdate]:
    # A ledger entry has no order id. That of an extension names the order in its note. That of a
    # cancellation or refund is the sale's first after `ended_at`, since the product lock serializes them.
    orders = list(Order.objects.filter(buyer=buyer))
    ledger = LedgerEntry.objects.exclude(reason=LedgerReason.ORDERED).order_by("pk")
    own_entries = {
        ledger.filter(sale=order.sale_id, reason=order.status, at__gte=order.ended_at).first()
        for order in orders
        if order.ended_at and order.status != OrderStatus.EXPIRED
    }
    for entry in ledger.exclude(note="").iterator():
        is_own = entry in own_entries or any(order.number in entry.note for order in orders)
        note = PLACEHOLDER if is_own else identifiers.specific.sub(PLACEHOLDER, entry.note)
        yield from plan_update(entry, note=note)


def plan_payment_redactions(buyer: User, identifiers: Identifiers) -> Iterator[RowUpdate]:
    """Keep the rest of a reference, such as a receipt number, which matches the payment to a statement."""
    own_references = set(Payment.objects.filter(order__buyer=buyer).values_list("reference", flat=True))
    for payment in Payment.objects.filter(provider="staff").only("reference").iterator():
        pattern = identifiers.broad if payment.reference in own_references else identifiers.specific
        reference, match_count = pattern.subn(PLACEHOLDER, payment.reference)
        if match_count:  # The id keeps the references of one order distinct, as a constraint requires.
            yield from plan_update(payment, reference=f"{reference[:230]} #{payment.pk}")


def plan_update(row: Model, **values: str) -> Iterator[RowUpdate]:
    if any(getattr(row, name) != value for name, value in values.items()):
        yield type(row)._default_manager.filter(pk=row.pk), values
