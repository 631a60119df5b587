"""Decide whether a signed-in buyer gets a pass. The pass route and the HTML form share this policy."""

import logging
import time

from django.conf import settings
from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from inventory.models import Sale
from inventory.sql import fetch_rows
from orders.admission.challenge import redeem_solution
from orders.admission.passes import PASS_LIFETIME_SECONDS, Pass, sign_pass
from orders.admission.waiting_room import QueuePosition, RoomPoll, poll_rooms
from orders.checkout.decision import count_units_by_buyer
from orders.checkout.snapshot import read_orders
from orders.errors import TRANSIENT_ERRORS
from orders.nonces import TERMS_PENDING_SUFFIX
from orders.outcomes import Rejection

SELECT_VERIFIED_EMAIL = "SELECT 1 FROM account_emailaddress WHERE user_id = %s AND verified"

log = logging.getLogger(__name__)


class Prerequisite(TextChoices):
    """A step that the buyer must complete first. The label is shown on pages without JavaScript."""

    SIGN_IN = "sign_in", _("Sign in to buy.")
    CONFIRMED_EMAIL = "unconfirmed_email", _("Confirm your e-mail address to buy.")
    TERMS = "terms", _("Accept the shop's terms to buy.")
    CHALLENGE = "challenge", _("This sale checks each browser first, which needs JavaScript. Turn it on.")


Admission = Pass | QueuePosition | Prerequisite | Rejection


def admit_buyer(sale: Sale, buyer_id: int, nonce: bytes, solution: str = "") -> Admission:
    """Only a `Pass` admits the buyer. `solution` is the payload of a solved challenge, if there is one.

    The rejections are `busy` and, with a waiting room, `sold_out`, `closed` and `limit_reached`.
    """
    if settings.SECKILL_PRODUCTION and not fetch_rows(SELECT_VERIFIED_EMAIL, buyer_id):
        return Prerequisite.CONFIRMED_EMAIL
    if nonce.endswith(TERMS_PENDING_SUFFIX):
        return Prerequisite.TERMS
    try:
        if sale.waiting_room and (admission := get_room_status(sale, buyer_id, nonce)):
            return admission
        if sale.challenge and not redeem_solution(solution, get_challenge_purpose(sale, buyer_id)):
            return Prerequisite.CHALLENGE
        if sale.waiting_room:
            return poll_rooms([RoomPoll(sale.stock, buyer_id, nonce, time.time())])[0] or Rejection.BUSY
    except TRANSIENT_ERRORS as error:
        log.error("%s: admission failed: %r", sale, error)
        return Rejection.BUSY
    return Pass(sign_pass(sale.pk, buyer_id, nonce), PASS_LIFETIME_SECONDS)


def get_room_status(sale: Sale, buyer_id: int, nonce: bytes) -> Admission | None:
    """Return None if the buyer is not in the waiting room and may join it."""
    [status] = poll_rooms([RoomPoll(sale.stock, buyer_id, nonce)])
    if isinstance(status, Pass | QueuePosition):
        return status
    # A buyer at the limit occupies no second slot, and gets limit_reached instead of sold_out.
    ordered_units = count_units_by_buyer(read_orders(sale.pk, [buyer_id]))[buyer_id]
    return Rejection.LIMIT_REACHED if ordered_units >= sale.limit_per_buyer else status


def get_challenge_purpose(sale: Sale, buyer_id: int) -> str:
    return f"pass:{sale.pk}:{buyer_id}"
