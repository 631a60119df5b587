"""Formats the figures as aligned Markdown tables, and as an SVG chart."""

from collections.abc import Iterator
from pathlib import Path

from django.template import Context, Engine

from loadtest.bench.catalogue import BENCHMARKS
from loadtest.bench.figure import Figure

DATABASE_TITLES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
CHART_TEMPLATE = Path(__file__).with_name("chart.svg.template")
PANEL_WIDTH, MAX_BAR_WIDTH, ROW_HEIGHT = 470, 190, 20


def format_tables(figures: list[Figure]) -> str:
    sections: dict[str, list[Figure]] = {title: [] for title in (*DATABASE_TITLES.values(), "Locks")}
    for figure in figures:
        sections[
            "Locks" if figure.benchmark.startswith("lock-") else DATABASE_TITLES[figure.database]
        ].append(figure)
    return "\n\n".join(f"### {title}\n\n{format_table(rows)}" for title, rows in sections.items() if rows)


def format_table(figures: list[Figure]) -> str:
    sizes = sorted({figure.stored_orders for figure in figures})
    rows = [["Benchmark", "Unit"]]
    for size in sizes:
        rows[0] += [f"Per second ({size:,} stored)" if sizes[1:] else "Per second", "p50 ms", "p99 ms", "MB"]
    rows[0] += ["Large ÷ small cost", "× best baseline"]
    for name in dict.fromkeys(figure.benchmark for figure in figures):
        by_size = {figure.stored_orders: figure for figure in figures if figure.benchmark == name}
        small, large = by_size[min(by_size)], by_size[max(by_size)]
        row = [name, small.unit]
        for each in map(by_size.get, sizes):
            row += map(
                format_number, (each.rate, each.p50_ms, each.p99_ms, each.memory_mb) if each else [None] * 4
            )
        row.append("" if small is large else f"{small.rate / large.rate:.2f}")
        baselines = [
            each.rate for each in figures if is_baseline(each) and get_group(each) == get_group(small)
        ]
        row.append(format_number(small.rate / max(baselines)) if baselines and not is_baseline(small) else "")
        rows.append(row)
    return align_columns(rows)


def get_group(figure: Figure) -> str:
    return BENCHMARKS[figure.benchmark].group if figure.benchmark in BENCHMARKS else ""


def is_baseline(figure: Figure) -> bool:
    return bool(get_group(figure)) and BENCHMARKS[figure.benchmark].is_baseline


def format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def align_columns(rows: list[list[str]]) -> str:
    """Omit empty columns, left-align the first two, and right-align the others."""
    columns = []
    for index, (heading, *values) in enumerate(zip(*rows, strict=True)):
        if any(values):
            width = max(3, len(heading), *map(len, values))
            pad, rule = (str.ljust, "-" * width) if index < 2 else (str.rjust, ":".rjust(width, "-"))
            columns.append([pad(cell, width) for cell in (heading, rule, *values)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def render_chart(figures: list[Figure]) -> str | None:
    """Draw the smallest shop's comparison groups, one panel per database. Return None without groups."""
    min_size = min((figure.stored_orders for figure in figures), default=0)
    figures = [figure for figure in figures if get_group(figure) and figure.stored_orders == min_size]
    panels = {
        DATABASE_TITLES[database]: list(
            build_chart_rows([each for each in figures if each.database == database])
        )
        for database in dict.fromkeys(figure.database for figure in figures)
    }
    if not panels:
        return None
    height = ROW_HEIGHT * (max(map(len, panels.values())) + 3)
    values = {"panels": panels, "panel_width": PANEL_WIDTH, "row_height": ROW_HEIGHT, "height": height}
    context = Context({**values, "width": PANEL_WIDTH * len(panels)}, use_l10n=False)
    return Engine().from_string(CHART_TEMPLATE.read_text()).render(context)


def build_chart_rows(figures: list[Figure]) -> Iterator[dict[str, object]]:
    for title in dict.fromkeys(map(get_group, figures)):
        group = [figure for figure in figures if get_group(figure) == title]
        yield {"title": title}
        for figure in group:
            yield {
                "name": figure.benchmark,
                "rate": format_number(figure.rate),
                "width": max(1, round(MAX_BAR_WIDTH * figure.rate / max(each.rate for each in group))),
                "is_baseline": is_baseline(figure),
            }
        yield {}
