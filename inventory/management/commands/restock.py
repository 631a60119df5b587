from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from inventory.management.arguments import get_sale_by_slug, make_integer_parser
from inventory.models import MAX_UNITS
from inventory.stock import restock


class Command(BaseCommand):
    help = "Add units to a sale, or withdraw available ones."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("sale", help="the sale's slug")
        parser.add_argument(
            "delta", type=make_integer_parser(-MAX_UNITS, MAX_UNITS), help="negative to withdraw"
        )
        parser.add_argument("--variant", default="", help="its name, if the sale has variants")
        parser.add_argument("--reason", required=True, help="recorded in the ledger")

    def handle(self, *, sale: str, delta: int, reason: str, variant: str, **options: Any) -> str:
        restock(get_sale_by_slug(sale), delta, note=reason, variant=variant, by="command line")
        stock = get_sale_by_slug(sale).stock
        return f"{sale}: {stock.available} of {stock.units} units available"
