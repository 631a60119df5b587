"""The waiter queue on Redis."""

import itertools
import time
from contextlib import ExitStack

import pytest

import locks
from locks import LockTimeout
from locks.backends.redis import backend as redis_backend
from locks.options import LockOptions
from locks.protocol import LockRequest
from locks.runtime import BLOCKING, run_blocking
from locks.url_parser import parse_url
from seckill.ops.processes import wait_until
from tests.locks.contenders import (
    LONG_OPTIONS,
    TIMEOUT_SECONDS,
    acquire_and_get_token,
    enqueue_waiters,
    get_holders,
    hold_in_process,
    hold_in_thread,
    is_free,
    kill_processes,
    run_in_thread,
    suspend_processes,
    wait_for_waiters,
)


def test_waiters_acquire_in_fifo_order(manager, name, disabled_heartbeat):
    with manager.hold(name, **LONG_OPTIONS):
        waiters = enqueue_waiters(manager, name, *[manager.hold(name, **LONG_OPTIONS)] * 6)
    waiters.append(run_in_thread(acquire_and_get_token, manager.hold(name, **LONG_OPTIONS)))
    fences = [waiter.result(TIMEOUT_SECONDS) for waiter in waiters]
    assert fences == sorted(set(fences))


def test_release_before_blocking_pop_is_received(manager, proxy, proxied_manager, name, disabled_heartbeat):
    """Covers the failure reported in python-redis-lock #71."""
    with ExitStack() as holder:
        held = holder.enter_context(hold_in_thread(manager.hold(name, **LONG_OPTIONS)))
        proxy.lose_reply_if = lambda request: b"BLPOP" in request and holder.close()
        assert (
            run_in_thread(acquire_and_get_token, proxied_manager.hold(name, **LONG_OPTIONS)).result(
                TIMEOUT_SECONDS
            )
            > held.fence
        )


def test_waiter_acquires_at_heartbeat_after_lost_handoff(manager, proxy, proxied_manager, name):
    """Covers the failure reported in Redisson #3891."""
    proxy.lose_reply_if = lambda request: b"BLPOP" in request and not proxy.replies_lost
    with manager.hold(name, **LONG_OPTIONS) as held:
        [waiter] = enqueue_waiters(manager, name, proxied_manager.hold(name, **LONG_OPTIONS))
    assert waiter.result(5) > held.fence
    assert proxy.replies_lost == 1


def test_timed_out_waiter_leaves_queue(manager, name):
    with hold_in_thread(manager.hold(name)):
        with pytest.raises(LockTimeout):
            acquire_and_get_token(manager.hold(name, wait=0.05))
        assert get_holders(manager, name)[0].waiters == 0


def test_full_queue_rejects_immediately(manager, name, monkeypatch):
    monkeypatch.setattr(redis_backend, "MAX_QUEUE_LENGTH", 2)
    with manager.hold(name, **LONG_OPTIONS):
        waiters = enqueue_waiters(manager, name, *[manager.hold(name, **LONG_OPTIONS)] * 2)
        with pytest.raises(LockTimeout, match="is full"):
            run_in_thread(acquire_and_get_token, manager.hold(name, **LONG_OPTIONS)).result(TIMEOUT_SECONDS)
    assert all(waiter.result(TIMEOUT_SECONDS) for waiter in waiters)


def test_retries_poll_without_queueing(manager, proxy, proxied_manager, name):
    requests = []
    with hold_in_thread(manager.hold(name)):
        proxy.lose_reply_if = requests.append
        started_at = time.monotonic()
        with pytest.raises(LockTimeout):
            acquire_and_get_token(proxied_manager.hold(name, retries=3, retry_delay=0.05))
        assert time.monotonic() - started_at >= 0.15
    assert [b"EVALSHA" in request for request in requests] == [True] * 4


def test_retry_acquires_released_lock(manager, proxy, proxied_manager, name):
    tries = itertools.count(1)
    with ExitStack() as holder:
        held = holder.enter_context(hold_in_thread(manager.hold(name)))
        proxy.lose_reply_if = lambda request: next(tries) == 3 and holder.close()
        assert acquire_and_get_token(proxied_manager.hold(name, retries=2, retry_delay=0)) > held.fence


@pytest.mark.full
def test_lease_starts_at_grant_after_long_wait(group, manager, name):
    """Covers the failure reported in node-redlock #167."""

    def get_remaining_lease():
        with locks.connect(f"{group.url}?socket_timeout=0.5").hold(name, lease=1, renew=False) as held:
            return held.is_held() and get_holders(manager, name)[0].lease_left

    with manager.hold(name):
        waiter = run_in_thread(get_remaining_lease)
        time.sleep(3)
    assert 0 < waiter.result(TIMEOUT_SECONDS) <= 1


@pytest.mark.full
def test_killed_waiters_cause_one_delay(group, manager, redis, name):
    with ExitStack() as stack, manager.hold(name, **LONG_OPTIONS):
        processes = [stack.enter_context(hold_in_process(group.url, name, **LONG_OPTIONS)) for _ in range(12)]
        wait_for_waiters(manager, name, 12)
        kill_processes(*processes)
        wait_until(lambda: redis.info("clients")["blocked_clients"] == 0, "Redis to notice")
    assert acquire_and_get_token(manager.hold(name, wait=5))


@pytest.mark.full
def test_suspended_waiter_requeues_after_revoked_handoff(group, manager, redis, name):
    with ExitStack() as first, ExitStack() as sleep, ExitStack() as cleanup:
        first.enter_context(manager.hold(name, **LONG_OPTIONS))
        suspended_waiter = cleanup.enter_context(hold_in_process(group.url, name, **LONG_OPTIONS))
        wait_for_waiters(manager, name, 1)
        sleep.enter_context(suspend_processes(suspended_waiter))
        wait_until(lambda: redis.info("clients")["blocked_clients"] == 0, "its wait to lapse")
        first.close()
        with manager.hold(name, wait=TIMEOUT_SECONDS) as held:
            sleep.close()
            wait_for_waiters(manager, name, 1)
        assert int(suspended_waiter.stdout.readline()) > held.fence


def create_unread_handoff(manager, redis, name):
    """Return the request of a waiter that stopped after joining the queue, and then received the lock."""
    lock_request = LockRequest(name, False, LockOptions(**LONG_OPTIONS))
    with manager.hold(name, **LONG_OPTIONS):
        redis.eval(
            redis_backend.ACQUIRE.source, 1, redis_backend.get_lock_key(name), lock_request.token, 60_000, 1
        )
    assert get_holders(manager, name)[0].token == lock_request.token
    return lock_request


def test_unread_handoff_does_not_revoke_later_grant(group, manager, redis, name):
    lock_request = create_unread_handoff(manager, redis, name)
    redis.delete(redis_backend.get_lock_key(name))
    assert run_blocking(redis_backend.RedisBackend(parse_url(group.url)).acquire(BLOCKING, lock_request, 0))
    wait_until(lambda: get_holders(manager, name)[0].age > 0.6, "the handoff timeout")
    assert not is_free(manager, name)


def test_force_release_deletes_unread_handoff(manager, redis, name):
    lock_request = create_unread_handoff(manager, redis, name)
    assert redis.keys("*:bell:*")
    assert manager.force_release(name, lock_request.token, by="test")
    assert not redis.keys("*:bell:*")
