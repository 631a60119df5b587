import sys
from typing import Any

from inventory.management.arguments import get_sale_by_slug
from orders.management.commands import export_orders
from orders.models import Payment
from orders.reports.export import export_payments


class Command(export_orders.Command):
    help = "Write every payment of a sale to standard output, as CSV in UTF-8."

    def handle(self, *, sale: str, **options: Any) -> None:
        payments = Payment.objects.filter(order__sale=get_sale_by_slug(sale))
        sys.stdout.buffer.writelines(export_payments(payments))
