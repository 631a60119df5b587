"""Sentinel and Cluster, when the lock's server changes."""

import signal
import time
from contextlib import ExitStack, suppress

import pytest
from redis.crc import key_slot

import locks
from loadtest.harness import lock_servers
from locks import LockUnavailable
from locks.backends.redis.backend import get_lock_key
from locks.clients import REDIS_ERRORS, create_redis_client
from seckill.ops.processes import wait_until
from tests.locks.contenders import (
    LONG_OPTIONS,
    TIMEOUT_SECONDS,
    acquire_and_get_token,
    enqueue_waiters,
    get_holders,
    is_free,
    kill_processes,
    run_in_thread,
    suspend_processes,
)

pytestmark = pytest.mark.full


@pytest.fixture
def sentinel():
    with lock_servers.run_sentinel() as group:
        yield group


def try_request(send_request):
    with suppress(LockUnavailable, *REDIS_ERRORS):
        return send_request()
    return False


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "suspended"])
def test_lock_and_waiter_survive_sentinel_failover(sentinel, name, fault):
    manager, (master, replica) = locks.connect(sentinel.url), sentinel.nodes
    with manager.hold(name, **LONG_OPTIONS) as held, create_redis_client(sentinel.url) as client:
        client.set("before", 1)
        [waiter] = enqueue_waiters(manager, name, manager.hold(name, **LONG_OPTIONS))
        master.process.send_signal(fault)
        wait_until(lambda: sentinel.get_master() is replica and try_request(held.is_held), "the failover")
        held.renew()
        assert not waiter.done()
        wait_until(lambda: try_request(lambda: client.set("after", 1)), "the plain client to follow")
    assert waiter.result(TIMEOUT_SECONDS) > held.fence


def test_grant_waits_for_replica_unless_replicas_is_zero(sentinel, name):
    with suspend_processes(sentinel.nodes[1].process):
        with pytest.raises(LockUnavailable):
            acquire_and_get_token(locks.connect(sentinel.url).hold(name, wait=0))
        assert acquire_and_get_token(locks.connect(f"{sentinel.url}?replicas=0").hold(name, **LONG_OPTIONS))


def test_missing_replica_blocks_grant_only_if_required(sentinel, name):
    demanding = locks.connect(f"{sentinel.url}?replicas=1")
    assert acquire_and_get_token(demanding.hold(name))
    kill_processes(sentinel.nodes[1].process)
    assert acquire_and_get_token(locks.connect(sentinel.url).hold(name))
    with pytest.raises(LockUnavailable):
        acquire_and_get_token(demanding.hold(name, wait=0))


def test_unresponsive_sentinels_do_not_block_locks(sentinel, name):
    first, *others = (each.process for each in sentinel.sentinels)
    manager = locks.connect(sentinel.url)
    with suspend_processes(first):
        assert acquire_and_get_token(manager.hold(name))
        with suspend_processes(*others), manager.hold(name) as held:
            wait_until(lambda: held.renew() or get_holders(manager, name)[0].age > 2, "a look for the master")


def test_cluster_locks_use_all_masters_and_follow_moved_slot(name):
    with lock_servers.run_cluster() as group:
        manager, nodes = locks.connect(group.url), [create_redis_client(node.url) for node in group.nodes]
        with manager.hold_all(list("abcdefgh")):
            assert all(node.dbsize() for node in nodes)
            assert len(manager.holders()) == 8
        slot = key_slot(get_lock_key(name))
        with manager.hold(name, **LONG_OPTIONS) as held:
            source = next(node for node in nodes if node.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot))
            move_slot(slot, source, nodes[nodes.index(source) - 1])
            assert held.is_held()
            assert not is_free(manager, name)
        assert is_free(manager, name)


def move_slot(slot, source, target):
    source_id, target_id = (node.execute_command("CLUSTER", "MYID") for node in (source, target))
    target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    keys = source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100)
    source.migrate("127.0.0.1", target.get_connection_kwargs()["port"], keys, 0, 5000)
    for node in (target, source):
        node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)


def test_acl_user_without_dangerous_commands_locks_and_waits_for_replica(sentinel, name):
    for node in sentinel.nodes:
        with create_redis_client(node.url) as client:
            client.execute_command("ACL", "SETUSER", "shop", "on", ">secret", "~*", "+@all", "-@dangerous")
    manager = locks.connect(sentinel.url.replace("://", "://shop:secret@"))
    with manager.hold(name) as held:
        held.renew()
    with create_redis_client(sentinel.nodes[0].url) as client:
        assert "cmdstat_wait" in client.info("commandstats")


def find_master(group, name):
    """Return the node that stores lock `name`, which must be held."""
    for node in group.nodes[:3]:
        with create_redis_client(node.url) as client:
            if client.keys(get_lock_key(name) + b"*"):
                return node
    raise LookupError(name)


def test_lock_and_waiter_survive_cluster_failover(connect, name):
    with lock_servers.run_cluster(with_replicas=True) as group:
        manager = connect(group.url)
        with manager.hold(name, **LONG_OPTIONS) as held:
            [waiter] = enqueue_waiters(manager, name, manager.hold(name, **LONG_OPTIONS))
            kill_processes(find_master(group, name).process)
            wait_until(lambda: try_request(held.is_held), "the failover")
            held.renew()
            assert not waiter.done()
        assert waiter.result(TIMEOUT_SECONDS) > held.fence


def test_unresponsive_master_does_not_expire_locks_on_other_masters(name):
    with lock_servers.run_cluster() as group, ExitStack() as stack:
        manager = locks.connect(group.url)
        stack.enter_context(suppress(locks.LockLost))
        held = {str(index): stack.enter_context(manager.hold(str(index), lease=3)) for index in range(30)}
        is_affected = {key: find_master(group, key) is group.nodes[0] for key in held}
        with suspend_processes(group.nodes[0].process):
            until = time.monotonic() + 4.5
            wait_until(lambda: time.monotonic() > until, "one and a half leases")
            assert {key: each.lost for key, each in held.items()} == is_affected
        assert set(is_affected.values()) == {True, False}


@pytest.mark.parametrize("kind", ["hold", "read"])
def test_lock_stays_exclusive_at_each_step_of_slot_migration(connect, name, kind):
    with lock_servers.run_cluster() as group:
        manager, key = connect(group.url), get_lock_key(name)
        with getattr(manager, kind)(name, **LONG_OPTIONS) as held:
            source_node = find_master(group, name)
            target_node = group.nodes[group.nodes.index(source_node) - 1]
            source, target = create_redis_client(source_node.url), create_redis_client(target_node.url)
            source_id, target_id = (node.execute_command("CLUSTER", "MYID") for node in (source, target))
            target.execute_command("CLUSTER", "SETSLOT", key_slot(key), "IMPORTING", source_id)
            source.execute_command("CLUSTER", "SETSLOT", key_slot(key), "MIGRATING", target_id)
            for migrated_key in sorted(source.keys(key + b"*")):
                assert not try_request(lambda: is_free(manager, name))
                if kind == "hold":
                    held.renew()
                source.migrate("127.0.0.1", target_node.port, [migrated_key], 0, 5000)
            held.renew()  # The slot is still migrating, so every request from here on follows ASK.
            assert not is_free(manager, name)
            waiter = run_in_thread(acquire_and_get_token, manager.hold(name, **LONG_OPTIONS))
        assert waiter.result(TIMEOUT_SECONDS) > held.fence
