"""/metrics, for Prometheus. The values are stored in Redis and the database, so any process reports all."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from itertools import accumulate

from django.conf import settings
from django.db.models import Min
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from inventory.models import Stock
from locks.clients import REDIS_ERRORS
from orders import counters
from orders.lifecycle import get_overdue_orders
from orders.models import Payment, PaymentState
from orders.outcomes import Rejection
from seckill.health import heartbeat
from seckill.health.views import has_metrics_token

SALE_WINDOW_MARGIN = timedelta(days=1)
MAX_SALES = 500


@never_cache
@require_safe
def export_metrics(request: HttpRequest) -> HttpResponse:
    if not settings.SECKILL_METRICS_TOKEN:
        raise Http404
    if not has_metrics_token(request):
        return HttpResponse(status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(ShopCollector()), CONTENT_TYPE_PLAIN_0_0_4)


class ShopCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        earliest, latest = timezone.now() - SALE_WINDOW_MARGIN, timezone.now() + SALE_WINDOW_MARGIN
        current = Stock.objects.filter(
            sale__published=True, sale__opens_at__lt=latest, sale__closes_at__gt=earliest
        )
        stocks = list(current.select_related("sale").order_by("-sale__opens_at")[:MAX_SALES])
        yield from build_stock_metrics(stocks)
        yield from build_background_metrics()
        try:
            totals = counters.get_totals(stock.pk for stock in stocks)
            yield from build_traffic_metrics([stock.sale.slug for stock in stocks], totals)
            redis_up = True
        except REDIS_ERRORS:
            redis_up = False
        yield GaugeMetricFamily("seckill_redis_up", "Whether Redis responded to this scrape.", redis_up)


def build_stock_metrics(stocks: list[Stock]) -> Iterator[Metric]:
    units = GaugeMetricFamily("seckill_units", "A sale's units, by state.", labels=["sale", "state"])
    revenue = GaugeMetricFamily("seckill_revenue", "Paid totals, less refunds.", labels=["sale", "currency"])
    for stock in stocks:
        for state in ("available", "held", "sold"):
            units.add_metric([stock.sale.slug, state], getattr(stock, state))
        revenue.add_metric([stock.sale.slug, stock.sale.currency], stock.revenue_cents / 100)
    yield from (units, revenue)


def build_background_metrics() -> Iterator[Metric]:
    oldest = get_overdue_orders().aggregate(due=Min("pay_by"))["due"]
    lag = max((timezone.now() - oldest).total_seconds(), 0) if oldest else 0
    yield GaugeMetricFamily("seckill_expiry_lag_seconds", "How overdue the oldest unpaid order is.", lag)
    alive = GaugeMetricFamily(
        "seckill_alive", "Whether the worker and beat have a recent heartbeat.", labels=["role"]
    )
    for role, is_alive in heartbeat.get_liveness().items():
        alive.add_metric([role], bool(is_alive))
    yield alive
    due = Payment.objects.filter(state=PaymentState.REFUND_DUE).count()
    yield GaugeMetricFamily("seckill_refunds_due", "Payments that await a refund.", due)


def build_traffic_metrics(slugs: list[str], totals: list[Counter[str]]) -> Iterator[Metric]:
    orders = CounterMetricFamily("seckill_orders", "Orders placed.", labels=["sale"])
    rejections = CounterMetricFamily("seckill_refusals", "Attempts rejected.", labels=["sale", "reason"])
    waits = HistogramMetricFamily(
        "seckill_lock_wait_seconds", "Each batch's wait for its locks.", labels=["sale"]
    )
    bounds = [floatToGoString(bound) for bound in counters.WAIT_BUCKETS]  # type: ignore[no-untyped-call]
    for slug, counts in zip(slugs, totals, strict=True):
        orders.add_metric([slug], counts[counters.ORDERS])
        for reason in Rejection:
            rejections.add_metric([slug, reason.value], counts[reason])
        bucket_counts = (counts[counters.get_wait_bucket_name(bound)] for bound in counters.WAIT_BUCKETS)
        buckets = list(zip(bounds, accumulate(bucket_counts), strict=True))
        waits.add_metric([slug], buckets, counts[counters.WAITED_US] / 1e6)
    yield from (orders, rejections, waits)
