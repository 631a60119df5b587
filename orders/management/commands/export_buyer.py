import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from orders.support.buyers import export_buyer, get_buyer


class Command(BaseCommand):
    help = "Write the data stored about a buyer to standard output, as JSON in UTF-8."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email", help="the account's primary address, or another verified one")

    def handle(self, *, email: str, **options: Any) -> None:
        sys.stdout.buffer.write(export_buyer(get_buyer(email)))
