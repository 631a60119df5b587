import secrets

import pytest

import locks
from loadtest.harness.proxy import run_proxy
from locks.backends.redis import backend as redis_backend
from locks.clients import create_redis_client
from tests.locks import servers
from tests.locks.asyncio_adapter import ManagerAdapter, run_event_loop


@pytest.fixture(scope="module")
def group():
    """One Redis, unless the module overrides this fixture."""
    with servers.run_single_redis() as group:
        yield group


@pytest.fixture
def manager(group):
    return locks.connect(group.url)


@pytest.fixture
def name():
    return f"lock-{secrets.token_hex(4)}"


@pytest.fixture
def redis(group):
    with create_redis_client(group.url) as client:
        client.flushall()
        yield client


@pytest.fixture
def proxy(group):
    with run_proxy(group.nodes[0].port) as proxy:
        yield proxy


@pytest.fixture
def proxied_manager(proxy):
    """A manager that connects through the fault-injection proxy."""
    return locks.connect(f"redis://127.0.0.1:{proxy.port}")


@pytest.fixture
def disabled_heartbeat(monkeypatch):
    """Disable polling, so that a waiter can acquire only through a notification."""
    monkeypatch.setattr(redis_backend, "HEARTBEAT_SECONDS", 100)
    monkeypatch.setattr(redis_backend, "WAITER_TTL_MS", 200_000)


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """`locks.connect`, in each form."""
    if request.param == "blocking":
        yield locks.connect
        return
    with run_event_loop() as loop:
        yield lambda url: ManagerAdapter(locks.connect(url), loop)
