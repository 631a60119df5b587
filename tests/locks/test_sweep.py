"""Listing locks, and removing the stale ones."""

from contextlib import ExitStack

import pytest

from locks import LockLost
from locks.backends.redis.backend import get_lock_key
from tests.locks.contenders import LONG_OPTIONS, TIMEOUT_SECONDS, enqueue_waiters, get_holders


def remove_expiry(redis, key):
    redis.persist(key)


def remove_heartbeat(redis, key):
    redis.expire(key, 3600)
    redis.delete(key + b":fence")


def exceed_longest_hold(redis, key):
    redis.incrby(key + b":fence", -301 * 10**6)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (remove_expiry, "no_expiry"),
        (remove_heartbeat, "silent"),
        (exceed_longest_hold, "too_long"),
    ],
)
def test_stale_lock_is_removed_and_waiter_acquires(manager, redis, name, disabled_heartbeat, fault, cause):
    with ExitStack() as stale, manager.hold("healthy") as healthy:
        stale.enter_context(manager.hold(name, **LONG_OPTIONS))
        [waiter] = enqueue_waiters(manager, name, manager.hold(name, **LONG_OPTIONS))
        assert manager.sweep() == []
        fault(redis, get_lock_key(name))
        assert [(holder.name, holder.stale) for holder in manager.sweep()] == [(name, cause)]
        assert waiter.result(TIMEOUT_SECONDS)
        assert healthy.is_held()
        with pytest.raises(LockLost):
            stale.close()


def test_lock_renewed_after_listing_is_kept(manager, redis, name, monkeypatch):
    with manager.hold(name, **LONG_OPTIONS) as held:
        redis.persist(get_lock_key(name))
        [listed] = manager.holders()
        held.renew()
        monkeypatch.setattr(manager, "holders", lambda: [listed])
        assert listed.stale
        assert manager.sweep() == []


def test_foreign_keys_are_not_listed_or_removed(manager, redis):
    redis.set("lock:{theirs}", "1", ex=60)
    redis.hset("lock:{a hash}", "a", "1")
    redis.set("lock:plain", "1")
    redis.set("lock:{no expiry}", "3f2a9c")
    redis.set("lock:{similar}", "w:1:1:another")
    redis.set("lock:{string}:readers", "1")
    redis.set("lock:{string}:alive", "1")
    redis.zadd("lock:{set}:readers", {"reader": 10**15})
    assert manager.holders() == manager.sweep() == []
    assert not manager.force_release("no expiry", "3f2a9c", by="test")
    assert redis.dbsize() == 8


def test_holders_scans_without_keys_command(manager, redis, name):
    redis.mset({f"session:{number}": "" for number in range(5000)})
    with manager.hold_all([name, "b"], lease=30), manager.read("c"):
        assert [holder.name for holder in manager.holders()] == ["b", "c", name]
        assert 10 < get_holders(manager, name)[0].lease_left <= 30
    assert "cmdstat_keys" not in redis.info("commandstats")
