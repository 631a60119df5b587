import time
from datetime import timedelta

import pytest
from django.utils import timezone
from django_redis import get_redis_connection

from inventory.models import SaleState, Stock
from inventory.stock import record_sold_units, restock, set_paused
from orders.admission import waiting_room
from orders.admission.passes import Pass, verify_pass
from orders.admission.waiting_room import RoomPoll, poll_rooms
from orders.outcomes import PurchaseAttempt, Rejection


@pytest.fixture
def make_room(make_sale):
    def make(units, opens_in=-60, **fields):
        opens_at = timezone.now() + timedelta(seconds=opens_in)
        return make_sale(units, waiting_room=True, opens_at=opens_at, **fields)

    return make


def poll_buyers(sale, buyer_ids):
    stock = Stock.objects.get(sale=sale)
    return [poll_rooms([RoomPoll(stock, buyer_id, b"nonce", time.time())])[0] for buyer_id in buyer_ids]


def get_positions(sale, buyer_ids):
    return ["in" if isinstance(one, Pass) else one.place for one in poll_buyers(sale, buyer_ids)]


def delete_room_keys(sale):
    get_redis_connection().delete(*waiting_room.get_room_keys(sale))


def test_room_admits_up_to_capacity_and_queues_rest_in_order(make_room):
    sale = make_room(3, limit_per_buyer=2)
    assert get_positions(sale, [9, 8, 7, 6, 5]) == ["in", "in", 1, 2, 3]
    assert get_positions(sale, [5, 5, 7, 9]) == [3, 3, 1, "in"]
    assert waiting_room.get_room_counts(sale) == (3, 2)


def test_early_arrivals_are_shuffled_and_later_ones_queue_behind(make_room, advance_clock):
    sale, early = make_room(1, opens_in=20), range(1, 101)
    set_paused(sale, True)
    assert get_positions(sale, early) == [None] * 100
    advance_clock(20)
    assert get_positions(sale, [102, 101]) == [101, 102]
    drawn = get_positions(sale, early)
    assert sorted(drawn) == list(early)
    assert max(drawn[:20]) > 40  # Unshuffled, it is 20. By chance, it fails once in 4 billion runs.


def test_free_slot_goes_to_head_of_queue(make_room):
    sale = make_room(1)
    assert get_positions(sale, [1, 2, 3]) == ["in", 1, 2]
    restock(sale, 1, note="one more")
    assert get_positions(sale, [3, 3, 2, 3]) == [2, 2, "in", 1]


def test_unused_admission_expires_with_its_pass_and_buyer_rejoins_at_tail(make_room, advance_clock):
    sale, arrival = make_room(1), time.time()
    poll_buyers(sale, [1, 2])
    advance_clock(30)
    renewed, _ = poll_buyers(sale, [1, 2])
    assert verify_pass(sale.pk, renewed.token.encode()) == (1, b"nonce")
    advance_clock(30)
    assert verify_pass(sale.pk, renewed.token.encode()) is None
    assert poll_rooms([RoomPoll(sale.stock, 1, b"nonce", arrival)]) == [None]  # The ticket is used.
    assert get_positions(sale, [1, 2]) == [2, "in"]


def test_order_releases_its_slot(make_room, make_buyer, router, advance_clock):
    sale, buyer = make_room(2, limit_per_buyer=2), make_buyer()
    assert get_positions(sale, [buyer.pk, 0]) == ["in", 1]
    advance_clock(waiting_room.STOCK_LAG_SECONDS)
    assert get_positions(sale, [0]) == [1]
    attempt = PurchaseAttempt.from_key(sale.pk, buyer.pk, b"key", 1)
    router.checkout.run_locked_batch(sale, [attempt])
    advance_clock(waiting_room.STOCK_LAG_SECONDS)
    assert get_positions(sale, [0]) == ["in"]


def test_absent_buyer_blocks_nobody_and_keeps_position(make_room, advance_clock):
    sale = make_room(1)
    assert get_positions(sale, [1, 2, 3, 4]) == ["in", 1, 2, 3]
    advance_clock(30)
    assert get_positions(sale, [3, 4]) == [2, 3]
    advance_clock(30)
    assert get_positions(sale, [3, 4]) == ["in", 1]
    assert get_positions(sale, [2, 4]) == [1, 2]


def test_poll_reports_all_held_and_then_sold_out(make_room, make_buyer, make_order):
    sale, winners, rest = make_room(5), [make_buyer() for _ in range(5)], range(-95, 0)
    assert get_positions(sale, [*(winner.pk for winner in winners), *rest]).count("in") == 5
    for winner in winners:
        make_order(sale, winner)
    assert {waiting.state for waiting in poll_buyers(sale, rest)} == {SaleState.ALL_HELD}
    record_sold_units(sale.pk, "", 5, cents=4950)
    assert set(poll_buyers(sale, rest)) == {Rejection.SOLD_OUT}


def test_closed_sale_returns_closed_and_room_keys_expire(make_room, advance_clock):
    sale = make_room(1)
    poll_buyers(sale, [1, 2])
    assert all(get_redis_connection().ttl(key) > 0 for key in waiting_room.get_room_keys(sale))
    advance_clock(3600)
    assert poll_buyers(sale, [2]) == [Rejection.CLOSED]


def test_tickets_restore_order_of_lost_queue(make_room):
    sale = make_room(1)
    set_paused(sale, True)
    tickets = [waiting.ticket for waiting in poll_buyers(sale, [1, 2, 3])]
    delete_room_keys(sale)
    for ticket in reversed(tickets):
        poll_rooms([waiting_room.read_ticket(Stock.objects.get(sale=sale), ticket)])
    assert get_positions(sale, [1, 2, 3]) == [1, 2, 3]


def test_ticket_is_bound_to_buyer_and_sale(make_room):
    sale = make_room(1, opens_in=60)
    [waiting] = poll_buyers(sale, [1])
    assert waiting_room.read_ticket(sale.stock, waiting.ticket).buyer_id == 1
    assert waiting_room.read_ticket(sale.stock, "2" + waiting.ticket) is None
    assert waiting_room.read_ticket(make_room(1).stock, waiting.ticket) is None


def test_order_commits_when_slot_release_fails(make_room, make_buyer, router, disconnect_redis):
    sale = make_room(1)
    disconnect_redis()
    attempt = PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"key", 1)
    assert router.checkout.run_locked_batch(sale, [attempt]).new_orders
