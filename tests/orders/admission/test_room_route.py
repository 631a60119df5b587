import json
import time

import pytest
from django_redis import get_redis_connection

from inventory.models import Stock
from inventory.stock import restock, set_paused
from orders.admission import rate_limit, waiting_room
from orders.nonces import revoke_all_passes
from seckill.ops.processes import wait_until
from tests.purchase_helpers import run_coroutine


@pytest.fixture
def paused_room(make_sale):
    sale = make_sale(1, waiting_room=True)
    set_paused(sale, True)
    return Stock.objects.select_related("sale").get(sale=sale)


@pytest.fixture
def poll_room(router):
    def poll(stock, ticket):
        scope = {"headers": [(b"authorization", b"Bearer " + ticket.encode("latin-1"))]}
        status, _, body = run_coroutine(router.buyer_routes.get_room_position(stock, scope, None))
        return status, json.loads(body)

    return poll


def get_ticket(stock, buyer_id):
    return waiting_room.poll_rooms([waiting_room.RoomPoll(stock, buyer_id, b"nonce", time.time())])[0].ticket


def test_poll_cost_is_independent_of_queue_length(poll_room, paused_room, django_db_blocker):
    keys, redis, commands = waiting_room.get_room_keys(paused_room.sale), get_redis_connection(), []
    for queue_length in (100, 100_000):
        for first in range(0, queue_length, 100):  # One huge command could outlast the client's timeout.
            redis.zadd(keys.queue, dict.fromkeys(range(first, first + 100), 0.5))
            redis.zadd(keys.last_polls, dict.fromkeys(range(first, first + 100), "+inf"))
        ticket = get_ticket(paused_room, -1)
        redis.config_resetstat()
        with django_db_blocker.block():
            assert poll_room(paused_room, ticket)[1]["waiting"] == queue_length + 1
        used = redis.info("commandstats")
        commands.append({name: used[name]["calls"] for name in used if name.startswith("cmdstat_z")})
    assert commands[0] == commands[1] != {}


@pytest.mark.parametrize("ticket", ["", "1:2:3", "\xff:\xff"])
def test_forged_ticket_returns_401(poll_room, paused_room, ticket):
    assert poll_room(paused_room, ticket)[0] == 401
    assert waiting_room.get_room_counts(paused_room.sale).waiting == 0


def test_polls_are_rate_limited_per_buyer(poll_room, paused_room, router):
    router.buyer_routes.poll_limiter = rate_limit.RateLimiter(2, seconds=3600)
    flooder, other = get_ticket(paused_room, 1), get_ticket(paused_room, 2)
    assert [poll_room(paused_room, ticket)[0] for ticket in [flooder] * 3 + [other]] == [202, 202, 429, 202]


def test_poll_returns_rejoin_after_room_is_disabled(poll_room, paused_room):
    ticket = get_ticket(paused_room, 1)
    paused_room.sale.waiting_room = False
    assert poll_room(paused_room, ticket)[1]["code"] == "rejoin"


def test_poll_returns_busy_during_redis_outage(poll_room, paused_room, disconnect_redis):
    ticket = get_ticket(paused_room, 1)
    disconnect_redis()
    assert poll_room(paused_room, ticket)[0] == 503


@pytest.mark.full
@pytest.mark.parametrize("is_revoked", [False, True])
def test_queued_buyer_orders_after_admission_unless_revoked(
    http, make_sale, make_signed_in_buyer, is_revoked
):
    sale = make_sale(1, waiting_room=True)
    base = f"/api/sales/{sale.slug}"
    first, second = (http.post(f"{base}/pass", headers=make_signed_in_buyer().headers) for _ in range(2))
    assert (first.status_code, second.status_code, second.json()["place"]) == (200, 202, 1)
    ticket = {"Authorization": f"Bearer {second.json()['ticket']}", "Idempotency-Key": "k"}
    assert http.post(f"{base}/orders", headers=ticket).status_code == 401

    def is_admitted():
        reply.update(http.get(f"{base}/room", headers=ticket).json())
        return "pass" in reply

    reply = {}
    if is_revoked:
        revoke_all_passes()
    restock(sale, 1, note="one more")
    wait_until(is_admitted, "admission")
    order = http.post(f"{base}/orders", headers={**ticket, "Authorization": f"Bearer {reply['pass']}"})
    assert order.status_code == (401 if is_revoked else 201)
