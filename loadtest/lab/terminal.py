"""Formats scenario results as progress lines, as a table and as JSON."""

from django.utils import translation
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop
from rich import box
from rich.table import Column, Table
from rich.text import Text

from loadtest.lab.result import ScenarioResult

COLORS = {"safe": "green", "unsafe": "yellow", "unexpected": "bold red", "skipped": "dim"}
HEADINGS_BY_FIELD = {
    "units": gettext_noop("units"),
    "units_sold": gettext_noop("sold"),
    "oversold": gettext_noop("over\nsold"),
    "left_unsold": gettext_noop("left\nunsold"),
    "turned_away": gettext_noop("got\n503"),
    "orders_per_second": gettext_noop("orders\n/s"),
    "p99_ms": gettext_noop("p99\nms"),
}


def get_figures(result: ScenarioResult) -> dict[str, int | None]:
    if not (counts := result.counts):
        return {**dict.fromkeys(HEADINGS_BY_FIELD), "units": result.size.units}
    values = [counts.units, counts.sold, counts.oversold, counts.unsold, counts.busy_buyer_count]
    values += [round(counts.orders_per_second), round(counts.p99_ms)]
    return dict(zip(HEADINGS_BY_FIELD, values, strict=True))


@translation.override("en")
def build_json_row(result: ScenarioResult) -> dict[str, object]:
    return {
        "scenario": result.name,
        **get_figures(result),
        "as_expected": result.as_expected,
        "outcome": result.outcome,
        "promised_and_lost": result.counts.lost if result.counts else None,
        "more": result.counts.extra if result.counts else {},
    }


def build_progress_line(result: ScenarioResult) -> Text:
    line = Text.assemble(f"{result.name:<25}", (result.outcome, COLORS[result.style]))
    if counts := result.counts:
        figures = [_("{sold} of {units}").format(sold=counts.sold, units=counts.units)]
        figures += [f"{count} {_(caption)}" for caption, count in counts.extra.items()]
        line.append(f" ({', '.join(figures)})", "dim")
    return line


def build_table(results: list[ScenarioResult]) -> Table:
    numbers = [Column(_(heading), justify="right", no_wrap=True) for heading in HEADINGS_BY_FIELD.values()]
    columns = [Column(_("scenario"), no_wrap=True), *numbers, Column(_("outcome"), overflow="fold")]
    table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True, padding=0)
    for result in results:
        cells = ["-" if figure is None else str(figure) for figure in get_figures(result).values()]
        table.add_row(result.name, *cells, Text(result.status_label, COLORS[result.style]))
    return table
