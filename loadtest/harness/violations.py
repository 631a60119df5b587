"""Checks the responses of a load against the database."""

from collections import defaultdict
from collections.abc import Sequence

from inventory.models import Sale
from loadtest.harness.responses import RecordedResponse, ResponseLog
from orders.outcomes import PurchaseAttempt
from orders.reports.audit import audit_sales


def find_violations(sales: Sequence[Sale], log: ResponseLog) -> list[str]:
    """Return the audit's findings for `sales`, then every mismatch between `log` and their stored orders."""
    violations = list(map(str, audit_sales(Sale.objects.filter(pk__in=[sale.pk for sale in sales]))))
    for sale in sales:
        # A buyer may use several idempotency keys, so group by the order number that each key maps to.
        responses_by_number: dict[str, list[RecordedResponse]] = defaultdict(list)
        for response in log.responses:
            if response.sale == sale.slug:
                attempt = PurchaseAttempt.from_key(sale.pk, response.buyer, response.key.encode(), 1)
                responses_by_number[attempt.number].append(response)
        buyer_ids = dict(sale.orders.values_list("number", "buyer"))
        for number in sorted(responses_by_number.keys() | buyer_ids.keys()):
            orders = [(number, buyer_ids[number])] if number in buyer_ids else []
            violations += ResponseLog(responses_by_number[number]).find_mismatches(orders)
    return violations
