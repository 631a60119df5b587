"""Lost replies, interrupts and flushes, at every step."""

import gc
import itertools
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import locks
from locks import LockError, LockLost, LockUnavailable
from locks.backends.redis.backend import get_lock_key
from seckill.ops.processes import wait_until
from tests.locks.contenders import (
    LONG_OPTIONS,
    TIMEOUT_SECONDS,
    acquire_and_get_token,
    enqueue_waiters,
    hold_in_thread,
    is_free,
    run_in_thread,
)


def run_all_operations(manager, name):
    with manager.hold(name, wait=0) as held:
        held.renew()
        assert held.is_held()
    with manager.read(name, wait=0) as held:
        held.renew()
        with suppress(locks.LockTimeout):
            run_in_thread(acquire_and_get_token, manager.write(name, wait=0.01)).result(TIMEOUT_SECONDS)


@pytest.mark.parametrize("step", range(10))
def test_all_keys_expire_after_disconnect_at_any_step(manager, proxy, proxied_manager, redis, name, step):
    """Covers the failure reported in redis-py #554."""
    run_all_operations(manager, f"{name}-scripts")
    requests = itertools.count()

    def disconnect_at_step(request):
        proxy.refusing |= next(requests) == step
        return proxy.refusing

    proxy.lose_reply_if = disconnect_at_step
    with suppress(LockError):
        run_all_operations(proxied_manager, name)
    assert proxy.replies_lost
    assert -1 not in {redis.pttl(key) for key in redis.scan_iter()}


@pytest.mark.parametrize("step", range(10))
def test_lost_reply_at_any_step_is_retried(manager, proxy, proxied_manager, name, step):
    run_all_operations(manager, f"{name}-scripts")
    requests = itertools.count()
    proxy.lose_reply_if = lambda request: next(requests) == step
    run_all_operations(proxied_manager, name)
    assert proxy.replies_lost == 1
    assert is_free(manager, name)


def test_script_flush_at_any_step_is_recovered(manager, proxy, proxied_manager, redis, name):
    """Covers the failure reported in aioredlock #43."""
    proxy.lose_reply_if = lambda request: not redis.script_flush()
    run_all_operations(proxied_manager, name)
    with proxied_manager.hold(name, **LONG_OPTIONS) as held:
        [waiter] = enqueue_waiters(proxied_manager, name, proxied_manager.hold(name, **LONG_OPTIONS))
    assert waiter.result(TIMEOUT_SECONDS) > held.fence


def test_unconfirmed_acquire_is_not_reentered(manager, proxy, proxied_manager, name):
    """Covers the failure reported in Redisson #4178."""
    acquire_and_get_token(manager.hold(name))
    proxy.lose_reply_if = lambda request: True
    with pytest.raises(LockUnavailable):
        acquire_and_get_token(proxied_manager.hold(name, wait=0, lease=1))
    proxy.lose_reply_if = lambda request: False
    with hold_in_thread(manager.hold(name, **LONG_OPTIONS)), pytest.raises(locks.LockTimeout):
        acquire_and_get_token(proxied_manager.hold(name, wait=0))
    assert acquire_and_get_token(proxied_manager.hold(name, wait=0))


def test_failed_release_does_not_raise_and_lease_expires(manager, proxy, proxied_manager, name):
    with proxied_manager.hold(name, lease=1):
        proxy.refusing = True
        proxy.close_connections()
    assert acquire_and_get_token(manager.hold(name, wait=TIMEOUT_SECONDS))


def run_with_interrupt(point, hold):
    """Raise KeyboardInterrupt at call or C return number `point`. Return False if there are fewer."""
    points, package = itertools.count(), str(Path(locks.__file__).parent)

    def raise_interrupt(frame, event, _):
        in_locks = frame.f_code.co_filename.startswith(package)
        if in_locks and event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    sys.setprofile(raise_interrupt)
    try:
        with suppress(LockLost), hold:
            pass
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_interrupt_at_any_point_leaks_no_lock(manager, name):
    """Covers the failure reported in redis-py #3847, Redisson #7272."""
    point = 0
    while run_with_interrupt(point, manager.hold(f"{name}-{point}", lease=0.3)):
        point += 1
    assert point > 30
    gc.collect()
    wait_until(
        lambda: not any(name in each.name for each in manager.holders()),
        "expiry",
        timeout_seconds=TIMEOUT_SECONDS,
    )
    assert all(is_free(manager, f"{name}-{each}") for each in range(point))


def test_flush_raises_lost_and_fence_increases(manager, redis, name):
    hold = manager.hold(name)
    held = hold.__enter__()
    redis.flushall()
    with pytest.raises(LockLost):
        hold.__exit__(None)
    assert acquire_and_get_token(manager.hold(name)) > held.fence


def test_lost_lock_does_not_mask_block_exception(manager, redis, name):
    with pytest.raises(KeyError), manager.hold(name):
        raise KeyError(redis.flushall())


def test_fence_increases_after_clock_moves_back(manager, redis, name):
    an_hour_ahead = acquire_and_get_token(manager.hold(name)) + 3600 * 10**6
    redis.set(get_lock_key(name) + b":fence", an_hour_ahead)
    assert acquire_and_get_token(manager.hold(name)) == an_hour_ahead + 1
    assert redis.ttl(get_lock_key(name) + b":fence") > 3500
