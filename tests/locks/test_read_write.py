import pytest

from locks import LockTimeout, LockUnsupported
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
)
from tests.locks.servers import READ_LOCK_BACKENDS


@pytest.fixture(scope="module", params=READ_LOCK_BACKENDS)
def group(request):
    with request.param() as group:
        yield group


@pytest.fixture
def manager(group, connect):
    return connect(group.url)


@pytest.fixture
def name(name):
    """Braces in a name must not send a lock's keys to different Cluster slots."""
    return f"}}{{{name}}}"


def test_readers_share_and_exclude_writer(manager, name):
    with hold_in_thread(manager.read(name)) as other, manager.read(name, wait=0) as held:
        held.renew()
        assert held.is_held()
        assert other.is_held()
        assert not is_free(manager, name)
        assert [holder.shared for holder in get_holders(manager, name)] == [True, True]
    assert is_free(manager, name)


def test_reader_and_writer_acquire_in_queue_order(manager, name, disabled_heartbeat):
    """Covers the failure reported in kazoo #649."""
    with manager.write(name, **LONG_OPTIONS) as held:
        reader, writer = enqueue_waiters(
            manager, name, manager.read(name, **LONG_OPTIONS), manager.write(name, **LONG_OPTIONS)
        )
    assert held.fence < reader.result(TIMEOUT_SECONDS) < writer.result(TIMEOUT_SECONDS)


def test_new_reader_queues_behind_waiting_writer(manager, name):
    with hold_in_thread(manager.read(name, **LONG_OPTIONS)):
        [writer] = enqueue_waiters(manager, name, manager.write(name, **LONG_OPTIONS))
        with pytest.raises(LockTimeout):
            acquire_and_get_token(manager.read(name, wait=0))
    assert writer.result(TIMEOUT_SECONDS)


def test_upgrade_raises_and_writer_can_read(manager, name):
    with manager.read(name) as held:
        with pytest.raises(LockUnsupported, match="Cannot upgrade"):
            acquire_and_get_token(manager.write(name))
        assert held.is_held()
    with manager.write(name) as held:
        assert acquire_and_get_token(manager.read(name, wait=0)) == held.fence
        assert run_in_thread(acquire_and_get_token, manager.read(name, wait=0)).exception(TIMEOUT_SECONDS)


@pytest.mark.full
def test_killed_reader_expires_while_another_renews(group, manager, name, disabled_heartbeat):
    """Covers the failure reported in Redisson #7098."""
    with (
        hold_in_process(group.url, name, "read", lease=2) as process,
        manager.read(name, **LONG_OPTIONS) as held,
    ):
        process.stdout.readline()
        [writer] = enqueue_waiters(manager, name, manager.write(name, **LONG_OPTIONS))
        kill_processes(process)
        wait_until(lambda: held.renew() or len(get_holders(manager, name)) == 1, "its lease to end")
        assert not writer.done()
    assert writer.result(TIMEOUT_SECONDS) > held.fence
