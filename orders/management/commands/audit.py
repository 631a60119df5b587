from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from inventory.management.arguments import get_sale_by_slug
from inventory.models import Sale
from orders.reports.audit import audit_sales


class Command(BaseCommand):
    help = "Recount stock, ledger, orders, limits and payments. Safe and exact while a sale runs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("sale", nargs="?", help="the sale's slug; default: every sale")

    def handle(self, *, sale: str | None, **options: Any) -> str:
        sales = Sale.objects.filter(pk=get_sale_by_slug(sale).pk) if sale else Sale.objects.all()
        if findings := audit_sales(sales):
            self.stdout.write("\n".join(map(str, findings)))
            raise CommandError(f"The audit found inconsistencies: {len(findings)}")
        return f"{sale}: everything adds up." if sale else f"Everything adds up. Sales: {sales.count():,}"
