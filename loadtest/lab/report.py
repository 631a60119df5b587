"""The HTML report: one self-contained file without scripts."""

import os
import re
from pathlib import Path

from django.db import connection
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.html import escape
from django.utils.safestring import mark_safe
from django.utils.translation import gettext as _

from loadtest.lab.listing import build_listing, build_strategy_listing
from loadtest.lab.options import Size
from loadtest.lab.result import ScenarioResult
from loadtest.lab.scenario import CONNECTION_COUNT
from loadtest.lab.scenarios import SCENARIOS, get_module_name
from loadtest.lab.timeline import build_timeline, find_lost_updates, select_events
from loadtest.lab.trace import index_by_marker


def write_report(results: list[ScenarioResult], size: Size, path: Path) -> None:
    context = {
        "sections": [build_section(result) for result in results],
        "names": [result.name for result in results],
        "charts": build_charts(results),
        "size": size,
        "connection_count": CONNECTION_COUNT,
        "database": connection.display_name,
        "core_count": os.cpu_count(),
        "now": timezone.now(),
    }
    path.write_text(render_to_string("lab/report.html", context), encoding="utf-8")


def build_section(result: ScenarioResult) -> dict[str, object]:
    scenario, timeline = result.scenario, None
    title, paragraph = map(_, (" ".join(part.split()) for part in scenario.description.split("\n", 1)))
    strategy = build_strategy_listing(scenario)
    if scenario.baseline:
        strategy = strategy.mark_new_lines(build_strategy_listing(SCENARIOS[scenario.baseline]))
    if result.counts and (events := result.counts.events):
        markers = [marker for barrier in scenario.barriers for marker in (barrier.at, barrier.until)]
        selected = select_events(events, [*markers, *scenario.highlighted_events])
        highlighted = find_lost_updates(selected) | {
            event
            for marker, event in index_by_marker(events).items()
            if {marker, event.kind} & {*scenario.highlighted_events}
        }
        timeline = build_timeline(selected, highlighted, scenario.labels.client)
    first_user = next(name for name, other in SCENARIOS.items() if other.strategy is scenario.strategy)
    return {
        "result": result,
        "number": list(SCENARIOS).index(result.name) + 1,
        "title": title,
        "description": mark_safe(re.sub("`(.+?)`", r"<code>\1</code>", escape(paragraph))),
        "timeline": timeline,
        "strategy": strategy,
        "is_same_code": first_user != result.name,
        "related": first_user if first_user != result.name else strategy.marked_lines and scenario.baseline,
        "setup": build_listing(
            get_module_name(result.name), "scenario", excluded_name=getattr(scenario.strategy, "__name__", "")
        ),
    }


def build_charts(results: list[ScenarioResult]) -> dict[str, list[tuple[ScenarioResult, float]]]:
    """For each chart, return its results by descending throughput, each with its bar length in percent."""
    rates = [(each, each.counts.orders_per_second) for each in results if each.counts and each.as_expected]
    charts: dict[str, list[tuple[ScenarioResult, float]]] = {each.scenario.chart: [] for each, _rate in rates}
    for result, rate in sorted(rates, key=lambda pair: -pair[1]):
        max_rate = max(other for each, other in rates if each.scenario.chart == result.scenario.chart)
        charts[result.scenario.chart].append((result, round(100 * rate / (max_rate or 1), 1)))
    return {title: bars for title, bars in charts.items() if title and len(bars) > 1}
