"""Each test process has its own data directory, Redis and database."""

import asyncio
import itertools
import math
import os
from contextlib import ExitStack
from datetime import timedelta
from decimal import Decimal
from tempfile import TemporaryDirectory
from threading import Thread

import django
import httpx
import pytest
from hypothesis import settings as hypothesis_settings

from loadtest.harness.servers import run_postgresql, run_redis, run_web_server
from seckill.ops.processes import find_executable

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
serial = itertools.count(1)


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="run on PostgreSQL instead of SQLite")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.getoption(
        "numprocesses"
    ):  # The xdist controller runs no test; each worker has its own servers.
        return
    servers = ExitStack()
    config.add_cleanup(servers.close)
    for name in list(os.environ):
        if name.startswith(("SECKILL_", "STRIPE_")) or name in ("DATABASE_URL", "EMAIL_URL"):
            del os.environ[name]
    os.environ.update(
        DJANGO_SETTINGS_MODULE="seckill.settings",
        DJANGO_ALLOW_ASYNC_UNSAFE="true",  # Playwright keeps an event loop running in the tests' thread.
        SECKILL_DATA_DIR=servers.enter_context(TemporaryDirectory()),
        SECKILL_DEMO="true",
        REDIS_URL=servers.enter_context(run_redis()).url,
    )
    if config.getoption("postgresql"):
        os.environ["DATABASE_URL"] = servers.enter_context(run_postgresql()).url
    django.setup()


@pytest.fixture(scope="session")
def django_db_setup(django_db_blocker):
    """The database is already temporary, so the tests and their subprocesses share it without a test copy."""
    from django.core.management import call_command

    with django_db_blocker.unblock():
        call_command("migrate", verbosity=0)


@pytest.fixture
def db(transactional_db):
    """Every test commits, because acquiring the product lock inside a transaction raises an error."""
    from django.core.cache import cache

    cache.clear()


@pytest.fixture(autouse=True)
def default_shop_settings(monkeypatch):
    """Start with the defaults cached and no expiry, so that a count of queries does not depend on time."""
    from orders.shop import cache
    from orders.shop.models import ShopSettings

    monkeypatch.setattr(cache, "TTL_SECONDS", math.inf)
    vars(cache.get_settings_cache()).update(last_loaded=ShopSettings(), expires_at=math.inf)


@pytest.fixture
def configure_shop(db):
    from orders.shop.cache import get_settings_cache
    from orders.shop.models import update_shop_settings

    def configure_shop(**changes):
        get_settings_cache().invalidate()
        return update_shop_settings(**changes)

    return configure_shop


@pytest.fixture
def make_sale(db):
    from django.utils import timezone

    from inventory.models import Product, Sale
    from inventory.sales import VariantValues, create_sales

    def make(units=10, **fields):
        number, now = next(serial), timezone.now()
        if "product" not in fields:
            fields["product"] = Product.objects.create(sku=f"sku-{number}", name=f"Kettle {number}")
        window = {"opens_at": now - timedelta(hours=1), "closes_at": now + timedelta(hours=1)}
        sale = Sale(**{"slug": f"sale-{number}", "price": Decimal("9.90"), **window, **fields})
        if isinstance(units, dict):  # Variant name -> units.
            units = [VariantValues(name, "", count) for name, count in units.items()]
        create_sales([(sale, units)])
        return sale

    return make


@pytest.fixture
def make_buyer(db):
    from django.contrib.auth.models import User

    def make(**fields):
        name = f"buyer{next(serial)}"
        return User.objects.create_user(**{"username": name, "email": f"{name}@example.com", **fields})

    return make


@pytest.fixture
def make_order(make_buyer):
    """Place the order through the real checkout."""
    from orders.checkout.purchase import place_orders
    from orders.models import Order
    from orders.outcomes import PurchaseAttempt

    def make(sale, buyer=None, quantity=1, variant=""):
        attempt = PurchaseAttempt.from_key(
            sale.pk, (buyer or make_buyer()).pk, b"%d" % next(serial), quantity, variant=variant
        )
        place_orders(sale, [attempt])
        return Order.objects.get(number=attempt.number)

    return make


@pytest.fixture
def asgi_scope():
    """The part of the ASGI scope that a Django view needs to reach the checkout's batcher."""
    from seckill.api.routes import ApiRouter

    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever)
    thread.start()
    yield {"router": ApiRouter(fallback_app=None), "loop": loop}
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def make_client(asgi_scope):
    from django.test import Client

    return lambda **options: Client(**{"asgi.scope": asgi_scope}, **options)


@pytest.fixture
def client(make_client):
    return make_client()


@pytest.fixture(scope="session")
def web(django_db_setup):
    """Two real web processes on the tests' database and Redis. No worker and no beat."""
    with run_web_server(os.environ, workers=2) as server:
        yield server


@pytest.fixture
def http(web, db):
    with httpx.Client(base_url=web.url, timeout=30, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_executable("chromium", "chromium-browser", "google-chrome")
        )


@pytest.fixture
def disconnect_redis(settings, tmp_path):
    """Point the cache at a socket where no Redis listens."""
    url = f"unix://{tmp_path}/no.sock"

    def disconnect():
        settings.CACHES = {name: {**cache, "LOCATION": [url]} for name, cache in settings.CACHES.items()}

    return disconnect
