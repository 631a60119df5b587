import multiprocessing
import threading
from concurrent.futures import Future
from contextlib import ExitStack, suppress

import pytest

from locks import LockLost, LockTimeout
from locks.backends.redis.backend import get_lock_key
from seckill.ops.processes import wait_until
from tests.locks.contenders import (
    LONG_OPTIONS,
    TIMEOUT_SECONDS,
    acquire_and_get_token,
    get_holders,
    hold_in_process,
    hold_in_thread,
    is_free,
    kill_processes,
    run_in_thread,
    suspend_processes,
)


def wait_for_age(manager, name, seconds):
    """Raise IndexError if the lock is released before it reaches that age."""
    wait_until(lambda: get_holders(manager, name)[0].age > seconds, "the lock to age")


def test_one_watchdog_thread_serves_all_locks(manager, name):
    with manager.hold_all(f"{name}-{number}" for number in range(50)):
        assert [thread.name for thread in threading.enumerate()].count("locks-watchdog") == 1


def test_renewals_do_not_accumulate(manager, redis, name):
    """Covers the failure reported in sherlock #66, tooz."""
    with manager.hold(name, lease=30) as held:
        redis.pexpire(get_lock_key(name), 10_000)
        for _ in range(20):
            held.renew()
        assert 10_000 < redis.pttl(get_lock_key(name)) <= 30_000


@pytest.mark.full
def test_killed_holder_expires_within_one_lease(group, manager, redis, name):
    """Covers the failure reported in sherlock #66, tooz."""
    with hold_in_process(group.url, name, lease=0.9) as process:
        fence = int(process.stdout.readline())
        wait_for_age(manager, name, 6)
        kill_processes(process)
    assert redis.pttl(get_lock_key(name)) <= 900
    assert acquire_and_get_token(manager.hold(name, wait=0.9)) > fence


def test_longest_hold_releases_lock_and_calls_on_lost(manager, name):
    notified = Future()
    with ExitStack() as block:
        held = block.enter_context(
            manager.hold(name, lease=0.9, longest_hold=0.9, on_lost=notified.set_result)
        )
        assert notified.result(TIMEOUT_SECONDS) == name
        assert held.lost
        assert (
            run_in_thread(acquire_and_get_token, manager.hold(name, **LONG_OPTIONS)).result(TIMEOUT_SECONDS)
            > held.fence
        )
        with pytest.raises(LockLost, match="longest_hold"):
            block.close()


def test_renewal_stops_after_owning_thread_exits(manager, name):
    hold = manager.hold(name, lease=0.3)
    abandoned = run_in_thread(hold.__enter__).result(TIMEOUT_SECONDS)
    assert acquire_and_get_token(manager.hold(name, wait=TIMEOUT_SECONDS)) > abandoned.fence


def test_on_lost_runs_while_server_is_unresponsive(proxy, proxied_manager, name):
    notified = Future()
    with ExitStack() as block:
        block.enter_context(proxied_manager.hold(name, lease=0.5, on_lost=notified.set_result))
        with proxy.pause_forwarding():
            assert notified.result(TIMEOUT_SECONDS) == name
        with pytest.raises(LockLost, match=r"lease of 0\.5 s expired"):
            block.close()


@pytest.mark.full
def test_reacquired_lock_renews_after_earlier_failure(manager, proxy, proxied_manager, name):
    """Covers the failure reported in Redisson #2515."""
    with pytest.raises(LockLost), proxied_manager.hold(name, lease=0.5) as held, proxy.refuse_connections():
        wait_until(lambda: held.lost, "the loss")
    with proxied_manager.hold(name, lease=1.5):
        wait_for_age(manager, name, 2)


@pytest.mark.full
def test_outage_shorter_than_lease_keeps_lock(manager, proxy, proxied_manager, name):
    with proxied_manager.hold(name, lease=3):
        with proxy.refuse_connections():
            wait_for_age(manager, name, 1.3)
        wait_for_age(manager, name, 3.1)


@pytest.mark.full
def test_unresponsive_server_does_not_delay_other_renewals(manager, proxy, proxied_manager, name):
    stuck = proxied_manager.hold_all([f"stuck-{number}" for number in range(10)], lease=3)
    with suppress(LockLost), stuck, proxy.pause_forwarding(), hold_in_thread(manager.hold(name, lease=1.5)):
        wait_for_age(manager, name, 3)


@pytest.mark.full
def test_suspended_process_detects_loss_and_has_lower_fence(group, manager, name):
    """Covers the failure reported in python-redis-lock #91."""
    with hold_in_process(group.url, name, lease=1) as process, ExitStack() as block:
        stale_fence = int(process.stdout.readline())
        with suspend_processes(process):
            held = block.enter_context(manager.hold(name, **LONG_OPTIONS))
        assert process.communicate(b"\n")[0] == b"lost\n"
        assert held.is_held()
        assert stale_fence < held.fence


@pytest.mark.full
def test_hold_all_renews_first_lock_while_waiting(manager, name):
    a, b = f"{name}-a", f"{name}-b"

    def acquire_both():
        with (
            suppress(LockLost),
            manager.hold_all([a, b], lease=1.5, renew=False, wait=TIMEOUT_SECONDS) as held,
        ):
            was_held = held.is_held()
            wait_until(lambda: held.lost, "the lease to end", timeout_seconds=TIMEOUT_SECONDS)
        return was_held

    with manager.hold(b):
        both = run_in_thread(acquire_both)
        wait_until(lambda: get_holders(manager, a), "the first lock")
        wait_for_age(manager, a, 2)
    assert both.result(TIMEOUT_SECONDS)


@pytest.mark.full
def test_forked_child_owns_only_its_own_locks(manager, name):
    def run_child():
        assert not held.is_held()
        assert not is_free(manager, name)
        with pytest.raises(LockTimeout):
            acquire_and_get_token(manager.hold(name, wait=0))
        block.close()
        with manager.hold(f"{name}-child", lease=1.5):
            wait_for_age(manager, f"{name}-child", 2)

    with ExitStack() as block:
        held = block.enter_context(manager.hold(name, **LONG_OPTIONS))
        process = multiprocessing.get_context("fork").Process(target=run_child, daemon=True)
        process.start()
        process.join(TIMEOUT_SECONDS)
        assert process.exitcode == 0
        assert held.is_held()
