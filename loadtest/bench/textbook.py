"""The baseline benchmarks. Each starts a new server, so that none inherits another's backlog."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from django.conf import settings

from inventory.models import Sale
from loadtest.bench.buying import build_order_load, build_purchases
from loadtest.bench.context import DEFAULT_UNITS, BenchContext, create_sale
from loadtest.bench.figure import Figure
from loadtest.bench.wrk import Load
from loadtest.harness.client import build_request
from loadtest.harness.servers import run_redis
from loadtest.harness.shop import ManagedService, Shop
from loadtest.lab.order_queue import QUEUE_DRAINED_KEY, get_publisher, mark_queue_drained
from loadtest.lab.purchase import Plan, copy_stock_to_variant
from loadtest.lab.trace import get_redis
from seckill.ops.processes import find_executable, find_free_port, is_http_ready, wait_until

MODULE = "loadtest.bench.wsgi"
SETTINGS_MODULE = "loadtest.bench.settings"
THREAD_COUNT = 4  # Per worker, to overlap I/O waits. More threads only contend for the stock row.


def measure_empty_view(context: BenchContext) -> Figure:
    with Shop() as shop:
        server = start_wsgi_server(shop, context.job.worker_count, thread_count=1)
        return context.measure_load(Load(server, [build_request("GET", "/")]))


def measure_orders(context: BenchContext, strategy: str, connections: int) -> Figure:
    with run_strategy(strategy, DEFAULT_UNITS, context.job.worker_count) as (sale, server):
        load = build_order_load(context, [sale], connections)
        return context.measure_load(replace(load, server=server, allow_503=strategy == "redis_lock"))


def measure_sold_out(context: BenchContext, strategy: str) -> Figure:
    with run_strategy(strategy, 0, context.job.worker_count) as (sale, server):
        return context.measure_load(Load(server, build_purchases([sale], context.buyer_ids), 1000, 409))


@contextmanager
def run_strategy(strategy: str, units: int, worker_count: int) -> Iterator[tuple[Sale, ManagedService]]:
    sale = create_sale(units)
    with run_redis() as redis, Shop() as shop:
        plan = Plan(f"loadtest.lab.scenarios.{strategy}.buy_unit", trace="", lock_urls=[redis.url], delay=0)
        plan.publish(sale)
        get_redis(redis.url).set("units", units)
        if strategy == "lua_queue" and units:
            command = [
                *(find_executable("celery"), "--app", f"{MODULE}:app", "--broker", redis.url, "worker"),
                *("--concurrency", worker_count),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
            ]
            worker = shop.add_process(
                command, stop_signal=signal.SIGKILL, DJANGO_SETTINGS_MODULE=SETTINGS_MODULE
            )
            get_publisher(redis.url).send_task(mark_queue_drained.name)
            wait_until(
                lambda: get_redis(settings.REDIS_URL).delete(QUEUE_DRAINED_KEY),
                "Celery",
                process=worker.process,
            )
        yield sale, start_wsgi_server(shop, worker_count, THREAD_COUNT, SCHEDULED_WORKERS=str(worker_count))
    copy_stock_to_variant(sale)


def start_wsgi_server(shop: Shop, worker_count: int, thread_count: int, **variables: str) -> ManagedService:
    port = find_free_port()
    command = [
        *(find_executable("granian"), "--interface", "wsgi", "--host", "127.0.0.1", "--port", port),
        *("--workers", worker_count, "--blocking-threads", thread_count),
        *("--backpressure", 4096, "--backlog", 4096, f"{MODULE}:application"),
    ]
    server = shop.add_process(
        command, port, signal.SIGKILL, DJANGO_SETTINGS_MODULE=SETTINGS_MODULE, **variables
    )
    wait_until(lambda: is_http_ready(f"{server.url}/"), "the baseline server", process=server.process)
    return server
