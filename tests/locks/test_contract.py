"""The guarantees of every backend, in the blocking and the asyncio form."""

import time
from contextlib import ExitStack

import pytest

from locks import LockLost, LockTimeout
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
)
from tests.locks.servers import ALL_BACKENDS


@pytest.fixture(scope="module", params=ALL_BACKENDS)
def group(request):
    with request.param() as group:
        yield group


@pytest.fixture
def manager(group, connect):
    return connect(group.url)


def test_lock_excludes_others_until_block_exits(manager, name):
    with manager.hold(name) as held:
        held.renew()
        assert held.is_held()
        assert not is_free(manager, name)
        assert is_free(manager, f"{name}-other")
    assert not held.is_held()
    assert is_free(manager, name)


def test_exception_releases_lock(manager, name):
    with pytest.raises(KeyError), manager.hold(name):
        raise KeyError
    assert is_free(manager, name)


def test_wait_timeout_skips_block(manager, name):
    """Covers the failure reported in redis-py #621."""
    with hold_in_thread(manager.hold(name)):
        started_at = time.monotonic()
        with pytest.raises(LockTimeout), manager.hold(name, wait=0.2):
            pytest.fail("The block ran")
        assert time.monotonic() - started_at >= 0.2
    assert is_free(manager, name)


def test_contenders_get_exclusive_increasing_fences(group, connect, name):
    log = []

    def acquire_repeatedly(manager):
        for _ in range(8):
            with manager.hold(name, **LONG_OPTIONS) as held:
                log.append(held.fence)
                time.sleep(0.002)  # A second holder would append here.
                log.append(held.fence)

    for contender in [run_in_thread(acquire_repeatedly, connect(group.url)) for _ in range(4)]:
        contender.result()
    assert log == sorted(log)
    assert len(set(log)) == 32


def test_nested_block_reenters_and_outermost_releases(manager, name):
    with manager.hold(name) as outer:
        assert acquire_and_get_token(manager.hold(name, wait=0)) == outer.fence
        assert not is_free(manager, name)
    assert is_free(manager, name)


@pytest.mark.parametrize("unusual_name", ["{a}", "}{", "{}", "a/../b c?#%2F*", "商品:1", "x" * 490])
def test_printable_names_map_to_distinct_locks(manager, name, unusual_name):
    """Covers the failure reported in python-redis-lock #75."""
    with manager.hold(unusual_name) as held:
        held.renew()
        assert held.is_held()
        assert not is_free(manager, unusual_name)
        assert is_free(manager, unusual_name + "%7B")
        assert len(get_holders(manager, unusual_name)) == 1


def test_hold_all_with_opposite_orders_does_not_deadlock(manager, name):
    """Covers the failure reported in Redisson #1160."""
    a, b, fences = f"{name}-a", f"{name}-b", []

    def acquire_repeatedly(names):
        for _ in range(5):
            with manager.hold_all(names, **LONG_OPTIONS) as held:
                assert held.fences.keys() == set(names)
                fences.append(held.fences[a])

    for contender in [run_in_thread(acquire_repeatedly, names) for names in ([a, b], [b, a], [a, a])]:
        contender.result()
    assert fences == sorted(set(fences))


def test_failed_hold_all_releases_acquired_locks(manager, name):
    """Covers the failure reported in Redisson #1160."""
    a, b = f"{name}-a", f"{name}-b"
    with hold_in_thread(manager.hold(b)):
        with pytest.raises(LockTimeout):
            acquire_and_get_token(manager.hold_all([a, b], wait=0.05))
        assert is_free(manager, a)


def test_expired_holder_raises_lost_and_keeps_successor(manager, name):
    """Covers the failure reported in redis-py #416."""
    with ExitStack() as first:
        expired = first.enter_context(manager.hold(name, lease=0.5, renew=False))
        with hold_in_thread(manager.hold(name, **LONG_OPTIONS)) as second:
            assert not expired.is_held()
            with pytest.raises(LockLost):
                expired.renew()
            with pytest.raises(LockLost):
                first.close()
            assert second.is_held()
            assert second.fence > expired.fence


def test_force_release_removes_only_listed_token(manager, name):
    with manager.hold(name):
        [earlier] = get_holders(manager, name)
    with ExitStack() as block:
        held = block.enter_context(manager.hold(name, **LONG_OPTIONS))
        assert not manager.force_release(name, earlier.token, by="test")
        assert held.is_held()
        assert manager.force_release(name, get_holders(manager, name)[0].token, by="test")
        assert is_free(manager, name)
        with pytest.raises(LockLost):
            block.close()


@pytest.mark.full
def test_renewed_lock_survives_lease_and_cleanup(manager, name):
    with manager.hold(name, lease=2) as held:
        until = time.monotonic() + 4.2
        wait_until(lambda: manager.sweep() or time.monotonic() > until, "two leases")
        assert held.is_held()
        assert not is_free(manager, name)


@pytest.mark.full
@pytest.mark.parametrize("connect", ["blocking"], indirect=True)  # The killed process uses that form.
def test_killed_holder_is_listed_then_replaced(group, manager, name):
    with hold_in_process(group.url, name, lease=2) as process:
        fence = int(process.stdout.readline())
        [holder] = get_holders(manager, name)
        assert holder.process.endswith(f":{process.pid}")
        assert 0 <= holder.age < TIMEOUT_SECONDS
        kill_processes(process)
        assert acquire_and_get_token(manager.hold(name, wait=TIMEOUT_SECONDS)) > fence
