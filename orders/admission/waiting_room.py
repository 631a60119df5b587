"""The waiting room: a queue in Redis that admits as many buyers as the available units can serve."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from django.core.signing import BadSignature, Signer
from django_redis import get_redis_connection
from redis import RedisError
from redis.commands.core import Script

from inventory.models import Sale, SaleState, Stock
from orders.admission.passes import Pass, compute_signature, sign_pass
from orders.outcomes import Receipt, Rejection

ADMISSION_SECONDS = 60
ABSENCE_TIMEOUT_SECONDS = 45
MAX_POLL_INTERVAL_SECONDS = 15
STOCK_LAG_SECONDS = 2  # Longer than any process caches the stock row.
REJECTION_BY_STATE = {SaleState.SOLD_OUT: Rejection.SOLD_OUT, SaleState.CLOSED: Rejection.CLOSED}


@dataclass(frozen=True)
class QueuePosition:
    state: SaleState  # Upcoming, open, paused or all held.
    place: int | None  # The 1-based position. None before the opening.
    waiting: int
    retry_after: int
    ticket: str  # Replaces the session in a poll, and restores the position if Redis loses it.


class RoomCounts(NamedTuple):
    waiting: int
    admitted: int  # Admitted buyers who have not ordered yet.


class RoomKeys(NamedTuple):
    arrivals: str
    queue: str
    last_polls: str
    admissions: str
    slots: str


class RoomPoll(NamedTuple):
    stock: Stock
    buyer_id: int
    nonce: bytes
    arrival: float = 0  # A buyer who is not queued is enqueued with this arrival time, unless it is 0.


QueueStatus = Pass | QueuePosition | Rejection | None  # None: the buyer is not queued.


def poll_rooms(polls: Sequence[RoomPoll]) -> list[QueueStatus]:
    """Run all of `polls` in one Redis round trip."""
    pipeline, now = get_redis_connection().pipeline(transaction=False), time.time()
    states = [poll.stock.get_state(datetime.fromtimestamp(now, UTC)) for poll in polls]
    for (stock, buyer_id, _nonce, arrival), state in zip(polls, states, strict=True):
        sale = stock.sale
        capacity = math.ceil(stock.available / sale.limit_per_buyer) if state == SaleState.OPEN else 0
        # Unpredictable without the secret key, and the same each time the buyer joins.
        priority = int(compute_signature(sale.pk, b"priority of %d" % buyer_id), 16) / 2**128
        arguments = [buyer_id, arrival, priority, now, sale.opens_at.timestamp(), capacity]
        expires_at = int(sale.closes_at.timestamp() + ADMISSION_SECONDS)
        deadlines = [int(now + ADMISSION_SECONDS), now - ABSENCE_TIMEOUT_SECONDS, expires_at]
        get_poll_script()(get_room_keys(sale), arguments + deadlines, pipeline)
    return list(map(build_queue_status, polls, states, pipeline.execute()))


def build_queue_status(poll: RoomPoll, state: SaleState, result: Any) -> QueueStatus:
    sale = poll.stock.sale
    match result:
        case [b"admitted", admitted_until]:  # The pass expires with the admission.
            lifetime = admitted_until - time.time()
            return Pass(sign_pass(sale.pk, poll.buyer_id, poll.nonce, lifetime), int(lifetime))
        case _ if state in REJECTION_BY_STATE:
            return REJECTION_BY_STATE[state]
        case [b"queued", arrival, position, queue_length]:
            position = None if state == SaleState.UPCOMING else position
            retry_after = min(1 + (position or queue_length) // 200, MAX_POLL_INTERVAL_SECONDS)
            ticket = sign_ticket(sale, poll.buyer_id, poll.nonce, float(arrival))
            return QueuePosition(state, position, queue_length, retry_after, ticket)
    return None


def sign_ticket(sale: Sale, buyer_id: int, nonce: bytes, arrival: float) -> str:
    """The ticket carries `nonce`, so that it yields only revoked passes once its buyer has signed out."""
    return Signer(salt=f"waiting-room:{sale.pk}").sign(f"{buyer_id}:{nonce.decode()}:{arrival}")


def read_ticket(stock: Stock, ticket: str) -> RoomPoll | None:
    """Return None if `ticket` is forged or for another sale."""
    try:
        buyer_id, nonce, arrival = Signer(salt=f"waiting-room:{stock.pk}").unsign(ticket).split(":")
    except BadSignature:
        return None
    return RoomPoll(stock, int(buyer_id), nonce.encode(), float(arrival))


def release_slots(sale: Sale, new_orders: Sequence[Receipt]) -> None:
    """Release the slots of the buyers of `new_orders`, once every process has read the new stock."""
    if sale.waiting_room:
        release_times = {str(order.buyer_id): time.time() + STOCK_LAG_SECONDS for order in new_orders}
        with suppress(RedisError):  # A slot is also released when its admission ends.
            get_redis_connection().zadd(get_room_keys(sale).slots, release_times, xx=True, lt=True)


def get_room_counts(sale: Sale) -> RoomCounts:
    """Raise RedisError if Redis is unavailable."""
    keys, now = get_room_keys(sale), time.time()
    pipeline = get_redis_connection().pipeline(transaction=False)
    pipeline.zcount(keys.last_polls, now - ABSENCE_TIMEOUT_SECONDS, "+inf")
    pipeline.zcount(keys.slots, now, "+inf")
    return RoomCounts(*pipeline.execute())


def get_room_keys(sale: Sale) -> RoomKeys:
    return RoomKeys(*[f"room:{sale.pk}:{name}" for name in RoomKeys._fields])


@cache
def get_poll_script() -> Script:
    return Script(get_redis_connection(), Path(__file__).with_name("poll_room.lua").read_text())
