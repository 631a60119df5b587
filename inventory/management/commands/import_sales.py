from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from inventory.importing.run import import_sales


class Command(BaseCommand):
    help = "Create or update sales and their products from a CSV or xlsx file: all of it, or nothing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="validate and report, but write nothing")

    def handle(self, *, file: Path, dry_run: bool, **options: Any) -> str:
        try:
            with file.open("rb") as content:
                report = import_sales(content, dry_run=dry_run, note=f"Import of {file.name!r}")
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}") from None
        if report.errors:
            raise CommandError("\n".join(["Nothing was imported.", *map(str, report.errors)]))
        warnings = list(report.warnings)
        for change in report.created + report.updated:
            values = [
                f"{name} {old} → {new}" if old else f"{name} {new}"
                for name, old, new in change.format_values()
            ]
            self.stdout.write(f"{change.slug}: {'changes' if change.stored else 'new,'} {'; '.join(values)}")
            warnings += [f"{change.slug}: {warning}" for warning in change.warnings]
        for warning in warnings:
            self.stdout.write(f"Warning: {warning}")
        counts = (
            f"{len(report.created)} created, {len(report.updated)} updated, {len(report.unchanged)} unchanged"
        )
        return f"Dry run, nothing written: {counts}" if dry_run else counts
