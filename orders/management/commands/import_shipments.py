from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from orders.fulfillment.importing import import_shipments


class Command(BaseCommand):
    help = "Mark orders as shipped from a CSV or xlsx file: all of it, or nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="with the columns number, carrier and tracking")
        parser.add_argument("--dry-run", action="store_true", help="validate and report, but write nothing")

    def handle(self, *, file: Path, dry_run: bool, **options: Any) -> str:
        try:
            with file.open("rb") as content:
                report = import_shipments(content, dry_run=dry_run, note=f"Import of {file.name!r}")
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}") from None
        if report.errors:
            raise CommandError("\n".join(["Nothing was imported.", *map(str, report.errors)]))
        for warning in report.warnings:
            self.stdout.write(f"Warning: {warning}")
        return ("Dry run, nothing written. " if dry_run else "") + report.format_counts()
