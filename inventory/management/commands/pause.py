from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from inventory.management.arguments import get_sale_by_slug
from inventory.stock import set_paused


class Command(BaseCommand):
    help = "Stop selling. Orders that exist can still be paid."
    paused = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("sale", help="the sale's slug")
        parser.add_argument("--reason", default="", help="recorded in the ledger")

    def handle(self, *, sale: str, reason: str, **options: Any) -> str:
        set_paused(get_sale_by_slug(sale), self.paused, note=reason, by="command line")
        return f"{sale}: {'paused' if self.paused else 'resumed'}"
