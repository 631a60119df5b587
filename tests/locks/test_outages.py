"""Servers that are unreachable or unresponsive, or reject the credentials."""

import time

import pytest

import locks
from loadtest.harness.lock_servers import run_zookeeper
from loadtest.harness.servers import run_redis
from locks import LockUnavailable
from locks.backends.redis.backend import ACQUIRE
from locks.bare import TRY_EACH, BareLocks
from seckill.ops.processes import wait_until
from tests.locks import servers
from tests.locks.contenders import (
    LONG_OPTIONS,
    TIMEOUT_SECONDS,
    acquire_and_get_token,
    enqueue_waiters,
    kill_processes,
    run_in_thread,
    suspend_processes,
)

pytestmark = pytest.mark.full


@pytest.mark.parametrize("launch", servers.ALL_BACKENDS)
def test_unresponsive_or_killed_servers_raise_unavailable(launch, name):
    def raises_unavailable(manager):
        waiter = run_in_thread(acquire_and_get_token, manager.hold(name, wait=0.5))
        return isinstance(waiter.exception(timeout=5), LockUnavailable)

    with launch() as group:
        connected, processes = locks.connect(group.url), [node.process for node in group.nodes]
        assert acquire_and_get_token(connected.hold(name))
        with suspend_processes(*processes):
            assert raises_unavailable(connected)
            assert raises_unavailable(locks.connect(group.url))
        kill_processes(*processes)
        assert raises_unavailable(connected)
        assert raises_unavailable(locks.connect(group.url))


def test_waiter_survives_restart_with_higher_fence(name):
    with run_redis() as server:
        manager = locks.connect(server.url)
        hold = manager.hold(name, **LONG_OPTIONS)
        held = hold.__enter__()
        [waiter] = enqueue_waiters(manager, name, manager.hold(name, **LONG_OPTIONS))
        kill_processes(server.process)
        with run_redis(port=server.port):
            assert waiter.result(TIMEOUT_SECONDS) > held.fence
            with pytest.raises(locks.LockLost):
                hold.__exit__(None)


@pytest.mark.parametrize("login", ["", "shop:wrong-secret@"])
def test_rejected_login_fails_immediately_without_password(login, name):
    with servers.run_acl_redis() as group:
        hold = locks.connect(f"redis://{login}127.0.0.1:{group.nodes[0].port}").hold(name, **LONG_OPTIONS)
        error = run_in_thread(acquire_and_get_token, hold).exception(TIMEOUT_SECONDS)
    assert isinstance(error, LockUnavailable)
    assert "rejected the user or password" in str(error)
    assert "wrong-secret" not in str(error)


def test_untrusted_certificate_raises_unavailable(name):
    with servers.run_tls_redis() as group, pytest.raises(LockUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
        acquire_and_get_token(locks.connect(group.url.partition("&ssl_ca_certs")[0]).hold(name, wait=0))


def test_waiters_exhausting_connections_do_not_block_holder(name):
    with run_redis("--maxclients", 6) as server:
        manager = locks.connect(server.url)
        with manager.hold(name, **LONG_OPTIONS) as held:
            waiters = [
                run_in_thread(acquire_and_get_token, manager.hold(name, **LONG_OPTIONS)) for _ in range(12)
            ]
            until = time.monotonic() + 1
            while time.monotonic() < until:
                held.renew()
        assert min(waiter.result(TIMEOUT_SECONDS) for waiter in waiters) > held.fence


def test_redis_before_version_7_raises_unsupported(group, name, monkeypatch):
    """The scripts run with the Lua API of Redis 6, which has no REDIS_VERSION_NUM."""
    old_api = b"local redis = {call = redis.call, pcall = redis.pcall, error_reply = redis.error_reply}\n"
    for script in (ACQUIRE, TRY_EACH):
        monkeypatch.setattr(script, "source", old_api + script.source)
        monkeypatch.setattr(script, "sha", b"0" * 40)
    with pytest.raises(locks.LockUnsupported, match="Redis 7 or later"):
        acquire_and_get_token(locks.connect(group.url).hold(name))
    with (
        pytest.raises(locks.LockUnsupported, match="Redis 7 or later"),
        BareLocks(group.url).try_each([name]),
    ):
        pytest.fail("The block ran")


def test_zookeeper_lease_is_limited_to_granted_session_timeout(name):
    with run_zookeeper(max_session_seconds=2) as group:
        hold = locks.connect(group.url).hold(name, lease=600)
        held = hold.__enter__()
        with suspend_processes(group.nodes[0].process):
            wait_until(lambda: held.lost, "the loss", timeout_seconds=TIMEOUT_SECONDS)
        with pytest.raises(locks.LockLost, match="lease of 2 s expired"):
            hold.__exit__(None)
