from contextlib import ExitStack, suppress

import pytest

import locks
from loadtest.harness import lock_servers
from loadtest.harness.servers import run_redis
from locks import LockLost, LockTimeout, LockUnavailable
from locks.backends.redis.backend import get_lock_key
from locks.clients import create_redis_client
from seckill.ops.processes import wait_until
from tests.locks.contenders import (
    LONG_OPTIONS,
    acquire_and_get_token,
    is_free,
    kill_processes,
    suspend_processes,
)

pytestmark = pytest.mark.full
LEASE = 3


@pytest.fixture
def group():
    with lock_servers.run_redlock() as group:
        yield group


@pytest.fixture
def clients(group):
    return [create_redis_client(node.url) for node in group.nodes]


@pytest.fixture
def manager(group):
    """A node's vote counts once its uptime exceeds the lease."""
    wait_for_uptime(*group.nodes)
    return locks.connect(f"{group.url}?quarantine=0")


def wait_for_uptime(*nodes):
    for node in nodes:
        with create_redis_client(node.url) as client:
            wait_until(lambda: client.info()["uptime_in_seconds"] > LEASE, "the node to age")


def test_majority_grants_and_minority_raises(group, manager, name):
    first, second, third, *_ = (node.process for node in group.nodes)
    kill_processes(first)
    with suspend_processes(second):  # Sequential requests would time out on this node.
        assert acquire_and_get_token(manager.hold(name, lease=LEASE))
        kill_processes(third)
        with pytest.raises(LockUnavailable, match="of 5 Redlock nodes"):
            acquire_and_get_token(manager.hold(name, wait=0))


def test_minority_grant_is_rolled_back(manager, clients, name):
    for client in clients[:3]:
        client.set(get_lock_key(name), "another", ex=60)
    with pytest.raises(LockTimeout):
        acquire_and_get_token(manager.hold(name, lease=60, wait=0))
    expected = [b"another"] * 3 + [None] * 2
    wait_until(
        lambda: [client.get(get_lock_key(name)) for client in clients] == expected,
        "the undo",
        timeout_seconds=30,
    )


def test_restarted_node_cannot_grant_to_second_holder(group, manager, clients, name):
    """Covers the failure reported in redsync #186."""
    with ExitStack() as stack:
        stack.enter_context(suppress(LockLost))
        stack.enter_context(manager.hold(name, **LONG_OPTIONS))
        for client in clients[3:]:
            client.delete(get_lock_key(name))
        kill_processes(group.nodes[2].process)
        with run_redis(port=group.nodes[2].port) as restarted:
            wait_for_uptime(restarted)  # Older than the contender's lease, but not than the holder's.
            contender = locks.connect(f"{group.url}?quarantine=0")
            with pytest.raises(LockTimeout):
                acquire_and_get_token(contender.hold(name, lease=LEASE, wait=0.2))
            for client in clients[
                :2
            ]:  # The control: if the holder has a short lease, the same three nodes form a quorum.
                client.set(get_lock_key(name), "w:1000:1000:another", ex=60)
            assert acquire_and_get_token(contender.hold(name, lease=LEASE))


def test_quarantined_nodes_grant_only_unanimously(group, name):
    manager = locks.connect(f"{group.url}?quarantine=600")
    assert acquire_and_get_token(manager.hold(name))
    kill_processes(group.nodes[0].process)
    with pytest.raises(LockUnavailable, match="uptime past the quarantine"):
        acquire_and_get_token(manager.hold(name, wait=0))


def test_node_failure_during_renewal_keeps_lock(group, manager, name):
    """Covers the failure reported in redsync #151."""
    with manager.hold(name, lease=LEASE) as held, suspend_processes(group.nodes[0].process):
        held.renew()
        assert held.is_held()
        assert not is_free(manager, name)


def test_fence_increases_after_fastest_clock_node_fails(group, manager, clients, name):
    an_hour_ahead = acquire_and_get_token(manager.hold(name, lease=LEASE)) + 3600 * 10**6
    clients[0].set(get_lock_key(name) + b":fence", an_hour_ahead)
    with suspend_processes(*(node.process for node in group.nodes[3:])):
        fence = acquire_and_get_token(manager.hold(name, lease=LEASE))
    kill_processes(group.nodes[0].process)
    assert acquire_and_get_token(manager.hold(name, lease=LEASE)) > fence > an_hour_ahead


def test_lease_expired_during_vote_raises(group, manager, name):
    with suspend_processes(group.nodes[0].process), pytest.raises(LockUnavailable, match="expired while"):
        acquire_and_get_token(manager.hold(name, lease=0.01, wait=0))


def test_unencodable_request_does_not_stop_node_thread(group, name):
    manager = locks.connect(group.url)
    with pytest.raises(UnicodeError):
        manager.force_release("\udc80", "token", by="test")
    assert acquire_and_get_token(manager.hold(name))
