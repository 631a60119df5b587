"""Tags and filters for the admin's templates."""

from django import template
from django.contrib import admin
from django.utils import timezone

from inventory.models import Sale
from orders.models import Payment, PaymentState
from orders.payments.reconciliation import has_provider_problems
from seckill.admin.columns import format_timestamp
from seckill.admin.sales import SaleAdmin

MAX_CURRENT_SALES = 10

register = template.Library()
register.simple_tag(has_provider_problems)
register.filter("timestamp", format_timestamp)


@register.simple_tag
def get_current_sales() -> list[list[object]]:
    sales = Sale.objects.filter(closes_at__gt=timezone.now()).select_related("product", "stock")
    sale_admin = SaleAdmin(Sale, admin.site)
    return [sale_admin.get_summary_cells(sale) for sale in sales.order_by("opens_at")[:MAX_CURRENT_SALES]]


@register.simple_tag
def has_refunds_due() -> bool:
    return Payment.objects.filter(state=PaymentState.REFUND_DUE).exists()
