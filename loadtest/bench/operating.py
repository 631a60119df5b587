"""Benchmarks of admin pages, management commands and background tasks."""

import subprocess
import time
from functools import partial

from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from msgspec.structs import replace

from loadtest.bench.buying import build_order_load
from loadtest.bench.context import BenchContext, create_sale
from loadtest.bench.figure import BenchmarkError, Figure
from loadtest.bench.history import store_orders
from loadtest.bench.timer import measure_memory_mb, time_once
from loadtest.bench.wrk import Load
from loadtest.harness.client import build_request, build_session_headers
from orders.models import OrderStatus
from orders.tasks import expire_orders
from seckill.ops.processes import find_executable, find_free_port, is_http_ready, run_process, wait_until


def measure_admin_page(context: BenchContext, path: str) -> Figure:
    client = Client()
    client.force_login(get_or_create_superuser())
    headers = build_session_headers(client.cookies[settings.SESSION_COOKIE_NAME].value)
    request = build_request("GET", f"/admin/{path}".format(sale=context.sale.pk), headers)
    return context.measure_load(Load(context.web, [request], connections=1))


def get_or_create_superuser() -> User:
    return User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0]


def measure_expiry(context: BenchContext) -> list[Figure]:
    """Run the expiry task in this process, while purchases of the same sale contend for the product lock."""
    sale, count, figures = create_sale(), context.job.expiring_orders, list[Figure]()
    store_orders(sale, count, context.buyer_ids)
    load = build_order_load(context, [sale], 100)
    order_figure = load.measure_during(lambda: figures.append(time_once(expire_orders, count)))
    if (expired_count := sale.orders.filter(status=OrderStatus.EXPIRED).count()) != count:
        raise BenchmarkError(f"expire_orders expired {expired_count:,} of {count:,} orders")
    return [figures[0], replace(order_figure, benchmark="orders-during-expiry")]


def measure_audit(context: BenchContext) -> Figure:
    return time_command("audit", unit_count=context.job.stored_orders)


def measure_export(context: BenchContext) -> Figure:
    return time_command("export_orders", context.sale.slug, unit_count=context.job.stored_orders)


def measure_import(context: BenchContext) -> Figure:
    path, row_count = settings.DATA_DIR / "sales.csv", context.job.import_rows
    rows = (
        f"sale-{n},sku-{n},Kettle {n},29.00,100,2099-01-01T10:00,2099-01-01T11:00\n" for n in range(row_count)
    )
    path.write_text("slug,sku,name,price,units,opens_at,closes_at\n" + "".join(rows))
    return time_command("import_sales", path, unit_count=row_count)


def measure_command_startup(context: BenchContext) -> Figure:
    return time_command("resume", context.sale.slug)  # The sale is not paused, so the command is a no-op.


def time_command(*arguments: object, unit_count: int = 1) -> Figure:
    """Time a `seckill` command from start to exit, and sample its peak memory."""
    memory_samples = [0.0]

    def run_command() -> None:
        with run_process([find_executable("seckill"), *arguments], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                memory_samples.append(measure_memory_mb(process))
                time.sleep(0.05)
        if process.returncode:
            raise BenchmarkError(f"`seckill {arguments[0]}` exited with status {process.returncode}")

    return replace(time_once(run_command, unit_count), memory_mb=max(memory_samples))


def measure_shop_startup(context: BenchContext) -> Figure:
    """Time `seckill up` until /healthz returns 200, with a migrated database and an existing superuser."""
    get_or_create_superuser()
    port = find_free_port()
    options = ["--no-demo", "--port", port, "--workers", context.job.worker_count]
    with run_process([find_executable("seckill"), "up", *options], stdout=subprocess.DEVNULL) as process:
        is_ready = partial(is_http_ready, f"http://127.0.0.1:{port}/healthz")
        figure = time_once(partial(wait_until, is_ready, "`seckill up`", process=process))
        return replace(figure, memory_mb=measure_memory_mb(process))
