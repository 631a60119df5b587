from argparse import ArgumentParser
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from loadtest.drills.catalogue import DEFAULT_DRILL_NAMES, DRILL_NAMES
from loadtest.drills.context import DrillResult
from loadtest.harness.environment import stream_module_output
from seckill.ops.processes import LaunchError

ROW_FORMAT = "{:22}{:8}{:>9}{:>10}{:>8}{:>9}{:>7}"


class Command(BaseCommand):
    help = "Inject faults into a temporary shop under load, then check it. Needs Nginx and PostgreSQL."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "drills", nargs="*", metavar="DRILL", help=f"{', '.join(DRILL_NAMES)}; default: all except soak"
        )
        parser.add_argument("--seed", type=int, default=0, help="chooses the faults of the mix")
        parser.add_argument("--json", action="store_true", help="print only a list of results")

    def handle(self, *, drills: list[str], seed: int, json: bool, **options: Any) -> None:
        if unknown := [name for name in drills if name not in DRILL_NAMES]:
            raise CommandError(f"There is no drill {unknown[0]!r}. Choose from {', '.join(DRILL_NAMES)}.")
        with NamedTemporaryFile(prefix="seckill-drill-", suffix=".log", delete=False) as file:
            log, results = Path(file.name), list[DrillResult]()
        try:
            for line in stream_module_output(
                "loadtest.drills", seed, *(drills or DEFAULT_DRILL_NAMES), log_path=log
            ):
                results.append(msgspec.json.decode(line, type=DrillResult))
                if not json:
                    self.print_result(results[-1], heading=len(results) == 1)
        except LaunchError as error:
            raise CommandError(f"{error}\nThe drills were aborted. The servers' log is {log}") from None
        if json:
            self.stdout.write(msgspec.json.format(msgspec.json.encode(results)).decode())
        if failed := [result.drill for result in results if not result.passed]:
            raise CommandError(f"Failed: {', '.join(failed)}. The servers' log is {log}")
        log.unlink()

    def print_result(self, result: DrillResult, *, heading: bool) -> None:
        if heading:
            self.stdout.write(
                ROW_FORMAT.format("Drill", "", "Stopped", "Recovery", "Orders", "Refunds", "503s")
            )
        times = (
            "" if each is None else f"{each:.1f} s"
            for each in (result.stopped_seconds, result.recovery_seconds)
        )
        counts = (result.orders, result.refunds, result.statuses.get(503, 0))
        self.stdout.write(
            ROW_FORMAT.format(result.drill, "passed" if result.passed else "FAILED", *times, *counts)
        )
        figures = [f"{name.replace('_', ' ')}: {value}" for name, value in result.figures.items()]
        for line in (*(result.faults if len(result.faults) > 1 else []), *figures, *result.problems):
            self.stdout.write(f"    {line}")
        self.stdout.flush()
