import sys
from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from inventory.management.arguments import get_sale_by_slug
from orders.reports.export import export_orders, export_orders_as_xlsx


class Command(BaseCommand):
    help = "Write every order of a sale to standard output, as CSV in UTF-8 or as xlsx."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("sale", help="the sale's slug")
        parser.add_argument("--xlsx", action="store_true", help="write a workbook with text cells")

    def handle(self, *, sale: str, xlsx: bool, **options: Any) -> None:
        orders = get_sale_by_slug(sale).orders.all()
        try:
            sys.stdout.buffer.writelines([export_orders_as_xlsx(orders)] if xlsx else export_orders(orders))
        except ValidationError as error:
            raise CommandError(error.messages[0]) from None
