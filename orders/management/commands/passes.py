from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from inventory.management.arguments import get_sale_by_slug, make_integer_parser
from orders.rehearsal import create_test_passes


class Command(BaseCommand):
    help = "Create test buyers for a rehearsal sale, and print a pass for each. A pass lasts 15 minutes."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("sale", help="the sale's slug")
        parser.add_argument("--buyers", type=make_integer_parser(1, 1_000_000), required=True)

    def handle(self, *, sale: str, buyers: int, **options: Any) -> str:
        return "\n".join(create_test_passes(get_sale_by_slug(sale), buyers))
