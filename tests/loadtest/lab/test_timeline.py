from loadtest.lab.listing import build_strategy_listing
from loadtest.lab.scenarios import SCENARIOS
from loadtest.lab.timeline import MAX_LANES, build_timeline, find_lost_updates, select_events
from loadtest.lab.trace import Event


def build_events(*steps, get_sale=lambda buyer: "sale"):
    """Build events 10 ms apart from (buyer, kind, value) tuples."""
    return [
        Event(f"request {buyer}", kind, value, buyer, get_sale(buyer), 1, at=number / 100)
        for number, (buyer, kind, value) in enumerate(steps)
    ]


RACE = [
    (1, "reads", 5),
    (2, "reads", 5),
    (2, "writes", 4),
    (1, "writes", 4),
    (3, "reads", 4),
    (3, "writes", 3),
]


def test_lost_update_is_highlighted_and_drawn_as_overlap():
    events = build_events(*RACE)
    timeline = build_timeline(events, find_lost_updates(events))
    assert [lane.points[0].is_highlighted for lane in timeline.lanes] == [True, True, False]
    read, write = timeline.lanes[1].points
    assert timeline.overlaps == [(read.x, write.x - read.x)]


def test_requests_for_different_products_do_not_overlap():
    events = build_events(*RACE, get_sale=lambda buyer: f"sale-{buyer}")
    assert find_lost_updates(events) == set()
    assert build_timeline(events, set()).overlaps == []


def test_blocked_interval_ends_when_request_unblocks():
    blocked = [(1, "reads", 5), (1, "blocks", None), (2, "reads", 5), (1, "unblocks", None), (2, "writes", 4)]
    first, second = build_timeline(build_events(*blocked, (1, "writes", 4)), set()).lanes
    assert first.blocked_intervals == [(first.points[0].x, (second.points[0].x + second.points[1].x) // 2)]


def test_selection_keeps_whole_lanes_and_required_marker():
    events = build_events(*[(buyer, kind, buyer) for buyer in range(1, 100) for kind in ("reads", "writes")])
    buyers = [event.buyer for event in select_events(events, ["writes #50"])]
    assert buyers == sorted(2 * [*range(1, MAX_LANES), 50])


def test_listing_includes_referenced_definitions_and_marks_new_line():
    assert "redis.call('DEL', KEYS[1])" in "".join(build_strategy_listing(SCENARIOS["redis-lock"]).lines)
    listing = build_strategy_listing(SCENARIOS["product-lock"]).mark_new_lines(
        build_strategy_listing(SCENARIOS["global-lock"])
    )
    assert ["product_id" in listing.lines[number - 1] for number in listing.marked_lines] == [True]
