"""Selects a run's events and lays them out: one lane per request, one column per event, in time order."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from string import ascii_uppercase

from django.utils.translation import gettext as _
from rich.cells import cell_len

from loadtest.lab.trace import BLOCKS, LAB_LANE, UNBLOCKS, Event, index_by_marker

MAX_EVENTS = 14
MAX_LANES = 7
MAX_EVENTS_PER_ACTOR = 2  # For lanes that are not requests: the auditor records events continuously.
LEFT_PX, TOP_PX, LANE_HEIGHT_PX, CHARACTER_WIDTH_PX = 160, 30, 54, 6
WIDE_COLUMN_PX, NARROW_COLUMN_PX, MAX_WIDE_COLUMNS = 68, 47, 16
MIN_GAP_SECONDS = 0.4  # A longer interval between two events is drawn wider, and labelled.


@dataclass
class Point:
    x: int
    lines: list[str]
    time: str
    is_highlighted: bool


@dataclass
class Lane:
    y: int
    name: str
    subtitle: str
    is_lab: bool
    points: list[Point] = field(default_factory=list)
    blocked_intervals: list[tuple[int, int]] = field(default_factory=list)


@dataclass
class Timeline:
    lanes: list[Lane]
    gaps: list[tuple[int, str]]
    overlaps: list[tuple[int, int]]  # The x and width where several buyers are between a read and a write.
    width: int
    height: int


def select_events(events: list[Event], required_markers: Sequence[str]) -> list[Event]:
    """Select whole lanes: those with one of `required_markers`, then the earliest ones that fit."""
    lanes: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event.buyer or len(lanes[event.lane]) < MAX_EVENTS_PER_ACTOR:
            lanes[event.lane].append(event)
    selected = {event.lane for marker, event in index_by_marker(events).items() if marker in required_markers}
    selected |= lanes.keys() & {LAB_LANE}
    for lane in lanes:
        point_count = sum(event.is_point for name in {*selected, lane} for event in lanes[name])
        if len(selected) >= MAX_LANES or (point_count > MAX_EVENTS and lane not in selected):
            break
        selected.add(lane)
    selected_events = {event for lane in selected for event in lanes[lane]}
    return [event for event in events if event in selected_events]


def find_lost_updates(events: list[Event]) -> set[Event]:
    """Return the reads and writes of the requests that wrote the same value to the same stock row."""
    writes = [event for event in events if event.kind == "writes"]
    write_counts = Counter((event.sale, event.value) for event in writes)
    lanes = {event.lane for event in writes if write_counts[event.sale, event.value] > 1}
    return {event for event in events if event.lane in lanes and event.kind in ("reads", "writes")}


def build_timeline(events: list[Event], highlighted: set[Event], client_label: str = "Buyer") -> Timeline:
    events = sorted(events, key=lambda event: event.at)
    points = [event for event in events if event.is_point]
    column_px = WIDE_COLUMN_PX if len(points) <= MAX_WIDE_COLUMNS else NARROW_COLUMN_PX
    x_by_event, gaps = {points[0]: LEFT_PX}, []
    for previous, event in pairwise(points):
        x_by_event[event] = x_by_event[previous] + column_px
        if event.at - previous.at > MIN_GAP_SECONDS:
            x_by_event[event] += column_px // 2
            gaps.append(((x_by_event[previous] + x_by_event[event]) // 2, f"{event.at - previous.at:.1f} s"))
    lanes = build_lanes(events, client_label)
    for event in events:
        lane = lanes[event.lane]
        if event.kind == BLOCKS:  # One column wide, in case the process is killed before it unblocks.
            lane.blocked_intervals.append((lane.points[-1].x, lane.points[-1].x + column_px))
        elif event.kind == UNBLOCKS:
            start, _end = lane.blocked_intervals.pop()
            lane.blocked_intervals.append((start, interpolate_x(x_by_event, event.at)))
        else:
            label = format_event(event)  # A Chinese character is two cells wide.
            lines = textwrap.wrap(label, column_px // CHARACTER_WIDTH_PX * len(label) // cell_len(label))
            time = f"{(event.at - events[0].at) * 1000:,.0f}"
            lane.points.append(Point(x_by_event[event], lines, time, event in highlighted))
    width, height = x_by_event[points[-1]] + 40, TOP_PX + LANE_HEIGHT_PX * len(lanes) + 26
    return Timeline([*lanes.values()], gaps, find_overlaps(x_by_event), width, height)


def format_event(event: Event) -> str:
    return _(event.kind) if event.value is None else f"{_(event.kind)} {event.value}"


def build_lanes(events: list[Event], client_label: str) -> dict[str, Lane]:
    lanes: dict[str, Lane] = {}
    letters: dict[int, str] = {}
    has_several_products = len({event.sale for event in events if event.sale}) > 1
    for event in events:
        if event.lane in lanes:
            continue
        name, subtitle = (
            _(event.lane),
            _("server {number}").format(number=event.server) if event.server else "",
        )
        if event.buyer:
            template = _("{name}, retry") if event.buyer in letters else "{name}"
            letter = letters.setdefault(event.buyer, ascii_uppercase[len(letters)])
            name = template.format(name=f"{_(client_label)} {letter}")
        if has_several_products and event.sale:
            subtitle = _("product {number}").format(number=event.sale.rpartition("-")[2])
        y = TOP_PX + LANE_HEIGHT_PX * len(lanes) + 38
        lanes[event.lane] = Lane(y, name, subtitle, event.lane == LAB_LANE)
    return lanes


def interpolate_x(x_by_event: dict[Event, int], at: float) -> int:
    for (left, left_x), (right, right_x) in pairwise(x_by_event.items()):
        if left.at <= at < right.at:
            return left_x + round((right_x - left_x) * (at - left.at) / (right.at - left.at))
    return max(x_by_event.values())


def find_overlaps(x_by_event: dict[Event, int]) -> list[tuple[int, int]]:
    sales_by_reader: dict[str, str | None] = {}
    states = []
    for event, x in x_by_event.items():
        sales_by_reader.pop(event.lane, None)
        if event.kind == "reads":
            sales_by_reader[event.lane] = event.sale
        states.append((len(set(sales_by_reader.values())) < len(sales_by_reader), x))
    transitions = [next(group) for _key, group in groupby(states, key=lambda state: state[0])]
    return [(start, end - start) for (is_overlap, start), (_next, end) in pairwise(transitions) if is_overlap]
