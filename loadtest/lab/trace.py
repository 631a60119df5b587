"""A scenario's event log and barriers. They are stored in Redis, so all processes see one order."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import msgspec
from django.conf import settings
from django.utils.translation import gettext_noop
from redis import Redis

from seckill.ops.processes import LaunchError, wait_until

LAB_LANE = gettext_noop("Lab")
BLOCKS, UNBLOCKS = "blocks", "unblocks"  # The event kinds that a barrier records.


class Event(msgspec.Struct, frozen=True):
    lane: str  # A request's token, or the name of another actor.
    kind: str
    value: int | None = None
    buyer: int | None = None
    sale: str | None = None
    server: int | None = None
    at: float = msgspec.field(default_factory=time.time)

    @property
    def is_point(self) -> bool:
        """False for a barrier's events, which the timeline draws as an interval."""
        return self.kind not in (BLOCKS, UNBLOCKS)


class Barrier(msgspec.Struct, frozen=True):
    """Block the request that records the marker `at`, until the marker `until` occurs or the timeout elapses.

    A marker is an event kind and an ordinal: "reads #2" is the second "reads" event of any request.
    """

    at: str
    until: str
    timeout_seconds: float = 30


@cache
def get_redis(url: str) -> Redis:
    return Redis.from_url(url, decode_responses=True, socket_timeout=60)


class Trace:
    def __init__(self, name: str, barriers: Iterable[Barrier] = ()) -> None:
        self.redis = get_redis(settings.REDIS_URL)
        self.events_key, self.counts_key = f"lab:events:{name}", f"lab:counts:{name}"
        self.barriers = {barrier.at: barrier for barrier in barriers}

    def add_event(self, event: Event) -> None:
        transaction = self.redis.pipeline()
        transaction.hincrby(self.counts_key, event.kind)
        transaction.rpush(self.events_key, msgspec.json.encode(event))
        ordinal, _ = transaction.execute()
        if barrier := self.barriers.get(f"{event.kind} #{ordinal}"):
            self.add_event(Event(event.lane, BLOCKS, None, event.buyer, event.sale, event.server))
            with suppress(LaunchError):  # A correct lock prevents `until`, so the timeout is no error.
                wait_until(
                    lambda: self.has_occurred(barrier.until),
                    barrier.until,
                    timeout_seconds=barrier.timeout_seconds,
                )
            self.add_event(Event(event.lane, UNBLOCKS, None, event.buyer, event.sale, event.server))

    def has_occurred(self, marker: str) -> bool:
        kind, _, ordinal = marker.partition(" #")
        return int(self.redis.hget(self.counts_key, kind) or 0) >= int(ordinal)

    def read_events(self) -> list[Event]:
        return [msgspec.json.decode(item, type=Event) for item in self.redis.lrange(self.events_key, 0, -1)]


def index_by_marker(events: Iterable[Event]) -> dict[str, Event]:
    counts, events_by_marker = Counter[str](), {}
    for event in events:
        counts[event.kind] += 1
        events_by_marker[f"{event.kind} #{counts[event.kind]}"] = event
    return events_by_marker
