import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from django.core.management import CommandError, call_command

from loadtest.bench.catalogue import BENCHMARKS
from tests.loadtest.isolation_helpers import create_decoy_servers, write_broken_build

MINIMAL_OPTIONS = ["--seconds", "1", "--expiring", "50", "--import-rows", "10", "--workers", "1"]
MINIMAL_OPTIONS += [
    "--most-connections",
    "4",
]  # More would overload a busy machine, and HTTP 503 fails a benchmark.


def run_bench(*arguments, directory, **variables):
    command = [
        sys.executable,
        "-c",
        "from seckill.cli import main; main()",
        "bench",
        *MINIMAL_OPTIONS,
        *arguments,
    ]
    return subprocess.run(command, cwd=directory, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["status", "fire*"], r"no benchmark 'fire\*'.*orders-1000"),
        (["--chart", "/no/such/directory/bench.svg"], "Cannot write the chart"),
        (["--size", "0"], "not a whole number from 2"),
        (["textbook-row-lock-1", "--database", "sqlite"], "needs PostgreSQL"),
    ],
)
def test_invalid_argument_is_rejected_before_any_benchmark_runs(arguments, message):
    with pytest.raises(CommandError, match=message):
        call_command("bench", *arguments)


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_all_benchmarks_report_figures_using_only_temporary_servers(tmp_path):
    with create_decoy_servers() as variables:
        result = run_bench(
            "--json", "--database", "postgresql", "--size", "100", directory=tmp_path, **variables
        )

    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert {each["benchmark"] for each in figures} >= {
        *BENCHMARKS,
        "orders-during-expiry",
        "lock-redis-crowded",
    }
    assert all(each["rate"] > 0 for each in figures)
    assert all(each["turned_away"] or 0 < each["p50_ms"] <= each["p99_ms"] for each in figures)
    assert "orders-1000" in ElementTree.parse(tmp_path / "bench.svg").getroot().itertext()


@pytest.mark.full
def test_unexpected_status_fails_one_benchmark_and_others_continue(tmp_path):
    write_broken_build(tmp_path, "orders/admission/rate_limit.py", "MAX_PURCHASES_PER_SECOND = 0")

    result = run_bench(
        "orders-1",
        "status",
        "--database",
        "sqlite",
        "--size",
        "9",
        directory=tmp_path,
        PYTHONPATH=str(tmp_path),
    )

    Path(result.stderr.split()[-1]).unlink()  # The log, which is kept after a failure.
    assert result.returncode == 1
    assert "orders-1 on sqlite with 9 orders: Expected only 201, but got {429:" in result.stderr
    assert "orders-1" not in result.stdout
    assert "| status " in result.stdout
