from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from orders.support.buyers import get_buyer
from orders.support.erasure import erase_buyer


class Command(BaseCommand):
    help = "Erase a buyer's personal data. Fails, and changes nothing, while an order or refund is open."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email", help="the account's primary address, or another verified one")
        parser.add_argument("--reason", required=True, help="stored with the anonymized account")

    def handle(self, *, email: str, reason: str, **options: Any) -> None:
        if not reason.strip():
            raise CommandError("--reason must not be empty.")
        buyer = get_buyer(email)
        erase_buyer(buyer, by="command line", reason=reason)
        self.stdout.write(f"Erased. The orders remain under the account {buyer.username}.")
