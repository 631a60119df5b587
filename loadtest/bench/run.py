"""Runs the benchmarks of one job, in a process that is configured with temporary servers."""

import sys
from collections.abc import Iterator

from django.core.management import call_command
from msgspec.structs import replace

from loadtest.bench.catalogue import BENCHMARKS
from loadtest.bench.context import BenchContext
from loadtest.bench.figure import BenchmarkError, Figure, Job, MissingFigure
from loadtest.harness.shop import Shop
from locks import LockError
from seckill.ops.processes import LaunchError, MissingExecutableError


def run_job(job: Job) -> Iterator[Figure | MissingFigure]:
    call_command("migrate", verbosity=0, skip_checks=True)
    with Shop() as shop:
        context = BenchContext(job, shop)
        for name in job.names:
            print(f"--- {name}", file=sys.stderr, flush=True)
            labels = {
                "database": job.database,
                "stored_orders": job.stored_orders,
                "unit": BENCHMARKS[name].unit,
            }
            try:
                figures = BENCHMARKS[name].measure(context)
                context.audit_new_sales()
            except (BenchmarkError, LaunchError, LockError) as error:
                message = f"{name} on {job.database} with {job.stored_orders:,} orders: {error}"
                yield MissingFigure(message, is_failure=not isinstance(error, MissingExecutableError))
            else:
                for figure in figures if isinstance(figures, list) else [figures]:
                    yield replace(figure, benchmark=figure.benchmark or name, **labels)
            context.delete_new_rows()
