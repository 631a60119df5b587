import sqlite3
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from seckill.ops.backups import create_backup


class Command(BaseCommand):
    help = "Copy the database, the pictures and the generated secret key into a new directory."
    action = staticmethod(create_backup)

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("directory", type=Path)

    def handle(self, *, directory: Path, **options: Any) -> None:
        try:
            self.action(directory)
        except (OSError, sqlite3.DatabaseError) as error:
            raise CommandError(f"{directory}: {error}") from None
