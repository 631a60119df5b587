import pytest

from loadtest.bench import report
from loadtest.bench.figure import Figure
from loadtest.bench.timer import compute_figure


def build_figure(benchmark, rate, stored_orders=100, database="sqlite"):
    labels = {"database": database, "stored_orders": stored_orders}
    return Figure(benchmark=benchmark, unit="orders", rate=rate, p50_ms=0.25, p99_ms=12.34, **labels)


def test_ratios_use_smallest_shop_and_best_baseline_of_same_group():
    figures = [
        build_figure("orders-1000", 9000),
        build_figure("orders-1000", 6000, stored_orders=10**6),
        build_figure("textbook-redis-lock-1000", 200),
        build_figure("textbook-conditional-update-1000", 450),
        build_figure("textbook-conditional-update-1", 800),
        build_figure("textbook-conditional-update-1000", 900, database="postgresql"),
    ]

    row = next(
        line for line in report.format_tables(figures).splitlines() if line.startswith("| orders-1000")
    )

    small, large = ["9,000", "0.25", "12.3"], ["6,000", "0.25", "12.3"]
    assert row.replace("|", " ").split() == ["orders-1000", "orders", *small, *large, "1.50", "20.0"]


def test_chart_is_omitted_without_comparison_group():
    assert report.render_chart([build_figure("audit", 1)]) is None
    assert "orders-1" in report.render_chart([build_figure("audit", 1), build_figure("orders-1", 1)])


def test_call_started_during_warm_up_counts_fractionally():
    measured = compute_figure([(0, 2), (2, 3), (3, 4)], started_at=1)

    assert (measured.rate, measured.p50_ms, measured.p99_ms) == (pytest.approx(2.5 / 3), 1000, 2000)
