import os
import signal
from argparse import ArgumentParser
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from inventory.management.arguments import make_integer_parser
from loadtest.bench import report
from loadtest.bench.catalogue import BENCHMARKS, should_run
from loadtest.bench.figure import Figure, Job, MissingFigure
from loadtest.harness.environment import stream_module_output
from loadtest.harness.servers import find_postgresql_executable
from seckill.ops.processes import LaunchError, find_executable

decode_result = msgspec.json.Decoder(Figure | MissingFigure).decode


class Command(BaseCommand):
    help = "Time every part of the shop on temporary servers, beside plain Django. Needs wrk."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        add, cores = parser.add_argument, min(os.cpu_count() or 1, 4)
        add("patterns", nargs="*", metavar="BENCHMARK", help=f"such as 'lock-*'; of: {', '.join(BENCHMARKS)}")
        add("--database", choices=report.DATABASE_TITLES, help="only this one")
        add(
            "--size",
            type=make_integer_parser(2, 10_000_000),
            action="append",
            help="orders in the shop; may be repeated (default: 100 and 1000000)",
        )
        for option, maximum, default, description in (
            ("--seconds", 60, 2, "for each rate"),
            ("--workers", 16, cores, "web processes"),
            ("--most-connections", 1000, 1000, "a cap, for a slow machine"),
            ("--expiring", 1_000_000, 50_000, "overdue orders"),
            ("--import-rows", 50_000, 10_000, "sales to import"),
        ):
            help_text = f"{description} (default: %(default)s)"
            add(option, type=make_integer_parser(1, maximum), default=default, help=help_text)
        add("--chart", type=Path, default="bench.svg", help="where to draw the chart (default: %(default)s)")
        add("--json", action="store_true", help="print only a list, with an object for each figure")

    def handle(self, *, chart: Path, json: bool, **options: Any) -> None:
        if not (jobs := list(build_jobs(options))):
            raise CommandError("The row lock needs PostgreSQL: SQLite ignores FOR UPDATE.")
        if chart.is_dir() or not os.access(chart if chart.exists() else chart.parent, os.W_OK):
            raise CommandError(f"Cannot write the chart to {chart}. Choose a file with --chart.")
        find_executable("wrk")
        if any(job.database == "postgresql" for job in jobs):
            find_postgresql_executable("initdb")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Delete the temporary shop on SIGTERM too.
        with NamedTemporaryFile(prefix="seckill-bench-", suffix=".log", delete=False) as log:
            results = list[Figure | MissingFigure]()
        for job in jobs:
            for result in run_job_in_subprocess(job, Path(log.name)):
                self.print_progress(result)
                results.append(result)
        figures = [result for result in results if isinstance(result, Figure)]
        as_json = msgspec.json.format(msgspec.json.encode(list(map(msgspec.structs.asdict, figures))))
        self.stdout.write(as_json.decode() if json else report.format_tables(figures))
        if svg := report.render_chart(figures):
            chart.write_text(svg)
        if failures := [
            each.message for each in results if isinstance(each, MissingFigure) and each.is_failure
        ]:
            raise CommandError("\n".join(["These benchmarks failed:", *failures, f"The log is {log.name}"]))
        Path(log.name).unlink()

    def print_progress(self, result: Figure | MissingFigure) -> None:
        if isinstance(result, MissingFigure):
            self.stderr.write(f"{'FAILED' if result.is_failure else 'Not run'}: {result.message}")
        else:
            shop = f"{result.database}, {result.stored_orders:,} orders"
            rate = report.format_number(result.rate)
            self.stderr.write(f"{shop}: {result.benchmark}: {rate} {result.unit} per second", style_func=str)


def build_jobs(options: dict[str, Any]) -> Iterator[Job]:
    patterns = options["patterns"] or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in BENCHMARKS):
            raise CommandError(f"There is no benchmark {pattern!r}. Choose from: {', '.join(BENCHMARKS)}")
    selected_names = [name for name in BENCHMARKS if any(fnmatchcase(name, pattern) for pattern in patterns)]
    databases = [options["database"]] if options["database"] else list(report.DATABASE_TITLES)
    sizes = sorted(set(options["size"] or [100, 1_000_000]))
    job_options = {
        "seconds": options["seconds"],
        "worker_count": options["workers"],
        "max_connections": options["most_connections"],
        "expiring_orders": options["expiring"],
        "import_rows": options["import_rows"],
    }
    for database in databases:
        for size in sizes:
            position = {"first_database": database == databases[0], "smallest": size == sizes[0]}
            if names := [name for name in selected_names if should_run(name, database, **position)]:
                yield Job(names=names, database=database, stored_orders=size, **job_options)


def run_job_in_subprocess(job: Job, log_path: Path) -> Iterator[Figure | MissingFigure]:
    try:
        for line in stream_module_output(
            "loadtest.bench", msgspec.json.encode(job).decode(), log_path=log_path
        ):
            yield decode_result(line)
    except LaunchError as error:
        yield MissingFigure(
            f"The remaining benchmarks on {job.database} with {job.stored_orders:,} orders: {error}", True
        )
