"""Benchmarks of the requests that buyers send."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

from django.urls import reverse

from inventory.models import Sale
from inventory.sales import VariantValues
from inventory.stock import set_paused
from loadtest.bench.context import DEFAULT_UNITS, SESSION_COUNT, BenchContext, create_sale
from loadtest.bench.figure import BenchmarkError, Figure
from loadtest.bench.history import store_orders, store_payments
from loadtest.bench.wrk import Load
from loadtest.harness.client import build_bearer_headers, build_purchase_request, build_request
from orders.admission.passes import sign_pass
from orders.admission.waiting_room import sign_ticket
from orders.checkout.batcher import MAX_BATCH_SIZE
from orders.checkout.purchase import place_orders
from orders.models import Order, OrderStatus, Payment, PaymentState
from orders.nonces import get_nonces
from orders.outcomes import PurchaseAttempt

PAGE_CONNECTIONS = 16
READER_COUNT = 16  # A shop of 100 orders still has this many buyers with ORDERS_PER_BUYER orders each.
MAX_PAYMENTS_PER_SECOND = 2000


def build_purchases(sales: Sequence[Sale], buyer_ids: Iterable[int], key: str = "{n}") -> Iterator[bytes]:
    """`requests.lua` replaces the default `key` with a counter, so each request creates an order."""
    targets = cycle([(sale, variant.name) for sale in sales for variant in sale.variant_list])
    for (buyer_id, nonce), (sale, variant) in zip(get_nonces(buyer_ids).items(), targets, strict=False):
        yield build_purchase_request(sale.slug, sign_pass(sale.pk, buyer_id, nonce), key, variant)


def build_order_load(context: BenchContext, sales: Sequence[Sale], connections: int) -> Load:
    count_orders = Order.objects.filter(sale__in=sales).count
    return Load(context.web, build_purchases(sales, context.buyer_ids), connections, 201, count_orders)


def measure_orders(context: BenchContext, connections: int, product_count: int = 1) -> Figure:
    sales = [create_sale() for _ in range(product_count)]
    return context.measure_load(build_order_load(context, sales, connections))


def measure_variant_orders(context: BenchContext, connections: int, variant_count: int) -> Figure:
    units = DEFAULT_UNITS // variant_count
    sale = create_sale([VariantValues(f"size-{index}", "", units) for index in range(variant_count)])
    return context.measure_load(build_order_load(context, [sale], connections))


def measure_sold_out(context: BenchContext) -> Figure:
    requests = build_purchases([create_sale(units=0)], context.buyer_ids)
    return context.measure_load(Load(context.web, requests, 1000, 409))


def measure_repeats(context: BenchContext) -> Figure:
    sale, buyer_ids = create_sale(), context.buyer_ids[: 2 * SESSION_COUNT]
    for start in range(0, len(buyer_ids), MAX_BATCH_SIZE):
        batch = buyer_ids[start : start + MAX_BATCH_SIZE]
        place_orders(sale, [PurchaseAttempt.from_key(sale.pk, buyer_id, b"repeat", 1) for buyer_id in batch])
    return context.measure_load(Load(context.web, build_purchases([sale], buyer_ids, "repeat"), 1000))


def measure_public_page(context: BenchContext, path: str, *, nginx: bool = False) -> Figure:
    requests = [build_request("GET", path.format(slug=context.sale.slug))]
    if not nginx:
        return context.measure_load(Load(context.web, requests))
    proxy = context.shop.add_nginx()
    try:
        return context.measure_load(Load(proxy, requests))
    finally:
        proxy.stop()


def measure_passes(context: BenchContext) -> Figure:
    path = f"/api/sales/{context.sale.slug}/pass"
    requests = [build_request("POST", path, headers) for headers in context.session_headers.values()]
    return context.measure_load(Load(context.web, requests))


def measure_room_polls(context: BenchContext) -> Figure:
    sale = create_sale(waiting_room=True)
    set_paused(sale, True)  # A paused sale admits no buyer, so every poll returns HTTP 202.
    nonces, opens_at = get_nonces(context.buyer_ids[: 2 * SESSION_COUNT]), sale.opens_at.timestamp()
    tickets = [
        sign_ticket(sale, buyer_id, nonce, opens_at + buyer_id / 1e6) for buyer_id, nonce in nonces.items()
    ]
    requests = [
        build_request("GET", f"/api/sales/{sale.slug}/room", build_bearer_headers(each)) for each in tickets
    ]
    return context.measure_load(Load(context.web, requests, expected_status=202))


def measure_private_page(context: BenchContext, path: str) -> Figure:
    orders = Order.objects.filter(buyer__in=context.owner_ids[:READER_COUNT]).values_list("number", "buyer")
    requests = [
        build_request("GET", path.format(number=number), context.session_headers[buyer_id])
        for number, buyer_id in orders
    ]
    return context.measure_load(Load(context.web, requests, PAGE_CONNECTIONS))


def measure_payment_callbacks(context: BenchContext) -> Figure:
    sale = create_sale()
    store_orders(sale, int(MAX_PAYMENTS_PER_SECOND * (context.job.seconds + 1)), context.buyer_ids)
    store_payments(sale, OrderStatus.PENDING, PaymentState.STARTED)
    keys = Payment.objects.filter(order__sale=sale).values_list("key", flat=True)
    requests = [
        build_request("POST", reverse("demo_payment", args=[key]), form="outcome=succeed") for key in keys
    ]
    count_paid_orders = sale.orders.filter(status=OrderStatus.PAID).count
    figure = context.measure_load(Load(context.web, requests, PAGE_CONNECTIONS, 302, count_paid_orders))
    if count_paid_orders() >= len(requests) - 1:
        raise BenchmarkError(f"All {len(requests):,} orders were paid before the measurement ended")
    return figure
