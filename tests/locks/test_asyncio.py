"""Concurrent tasks, cancellation and the event loop."""

import asyncio
import threading
from contextlib import nullcontext, suppress

import pytest

from locks import LockTimeout, LockUnavailable
from locks.backends.redis.backend import ACQUIRE, RELEASE, get_lock_key
from locks.options import LockOptions
from locks.protocol import LockRequest
from tests.locks import servers
from tests.locks.contenders import LONG_OPTIONS, TIMEOUT_SECONDS, get_holders, hold_in_thread, is_free

on_all_backends = pytest.mark.parametrize("group", servers.ALL_BACKENDS, indirect=True)


@pytest.fixture(scope="module")
def group(request):
    with getattr(request, "param", servers.run_single_redis)() as group:
        yield group


async def acquire_once(hold):
    async with hold as held:
        return max(held.fences.values())


async def wait_for_waiters(manager, name, count):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while (await asyncio.to_thread(get_holders, manager, name))[0].waiters != count:
            await asyncio.sleep(0.005)


async def sell_units(create_hold):
    stock = {"available": 5}

    async def sell_unit():
        async with create_hold():
            available = stock["available"]
            await asyncio.sleep(0.001)
            stock["available"] = max(0, available - 1)
            return available > 0

    return sum(await asyncio.gather(*(sell_unit() for _ in range(20))))


@on_all_backends
def test_concurrent_tasks_sell_exact_stock(manager, name):
    assert asyncio.run(sell_units(lambda: manager.hold(name, **LONG_OPTIONS))) == 5
    assert asyncio.run(sell_units(nullcontext)) == 20  # The control.


@on_all_backends
def test_cancellation_at_any_step_leaks_no_lock(manager, name):
    async def cancel_after_steps(step_count):
        task = asyncio.create_task(acquire_once(manager.hold_all([name, f"{name}-b"], **LONG_OPTIONS)))
        for step in range(step_count):
            await asyncio.sleep(0 if step < 20 else 0.001)
        was_running = task.cancel()
        if step_count % 2:  # AnyIO cancels again at every await.
            while task.cancel():
                await asyncio.sleep(0)
        with suppress(asyncio.CancelledError):
            await task
        await acquire_once(manager.hold_all([name, f"{name}-b"], wait=TIMEOUT_SECONDS))
        return was_running

    async def cancel_at_each_step():
        return [await cancel_after_steps(step_count) for step_count in range(40)]

    assert any(asyncio.run(cancel_at_each_step()))
    assert is_free(manager, name)


@pytest.mark.full
@on_all_backends
def test_thousand_waiting_tasks_need_no_thread_each(manager, name):
    async def run_tasks():
        async with manager.hold(name, **LONG_OPTIONS) as held:
            thread_count = threading.active_count()
            tasks = [
                asyncio.create_task(acquire_once(manager.hold(name, **LONG_OPTIONS))) for _ in range(1000)
            ]
            await asyncio.sleep(1.2)
            assert threading.active_count() < thread_count + 20
            assert not any(task.done() for task in tasks)
            assert await held.is_held()
            for task in tasks[20:]:
                task.cancel()
            await asyncio.wait(tasks[20:])
        return await asyncio.gather(*tasks[:20])

    assert len(set(asyncio.run(run_tasks()))) == 20


@pytest.mark.full
def test_thousand_tasks_keep_queue_positions_on_few_connections(manager, redis, name):
    async def run_tasks():
        async with manager.hold(name, **LONG_OPTIONS):
            connection_count = redis.info("clients")["connected_clients"]
            tasks = [
                asyncio.create_task(acquire_once(manager.hold(name, **LONG_OPTIONS))) for _ in range(1000)
            ]
            await wait_for_waiters(manager, name, 1000)
            await asyncio.sleep(1.5)  # Longer than a heartbeat's TTL.
            await wait_for_waiters(manager, name, 1000)
            assert redis.info("clients")["connected_clients"] < connection_count + 60
        return await asyncio.gather(*tasks)

    assert len(set(asyncio.run(run_tasks()))) == 1000


def test_tasks_acquire_in_fifo_order_and_cancelled_ones_leave_queue(manager, name):
    async def run_tasks():
        tasks = []
        async with manager.hold(name, **LONG_OPTIONS):
            for count in range(1, 13):
                tasks.append(asyncio.create_task(acquire_once(manager.hold(name, **LONG_OPTIONS))))
                await wait_for_waiters(manager, name, count)
            for task in (tasks.pop(), tasks.pop(0)):  # One is parked, and one is in BLPOP.
                task.cancel()
                await asyncio.wait([task])
            assert get_holders(manager, name)[0].waiters == 10
        return await asyncio.gather(*tasks)

    fences = asyncio.run(run_tasks())
    assert fences == sorted(set(fences))


def test_parked_tasks_time_out(manager, name):
    async def run_tasks():
        attempts = (acquire_once(manager.hold(name, wait=0.2)) for _ in range(30))
        return await asyncio.gather(*attempts, return_exceptions=True)

    with hold_in_thread(manager.hold(name)):
        assert {type(error) for error in asyncio.run(run_tasks())} == {LockTimeout}
        assert get_holders(manager, name)[0].waiters == 0


def test_acquire_that_arrives_after_its_cancellation_is_rejected(redis, name):
    key, token = get_lock_key(name), LockRequest(name, False, LockOptions()).token
    redis.eval(RELEASE.source, 1, key, token)
    assert redis.eval(ACQUIRE.source, 1, key, token, 1000, 10) == 0
    assert not redis.exists(key)


def test_unresponsive_server_does_not_block_event_loop(proxy, proxied_manager, name):
    async def count_iterations():
        attempts = (acquire_once(proxied_manager.hold(name, wait=0)) for _ in range(100))
        errors, iteration_count = asyncio.gather(*attempts, return_exceptions=True), 0
        async with asyncio.timeout(5):  # In sequence, the 100 timeouts would take longer.
            while not errors.done():
                await asyncio.sleep(0)
                iteration_count += 1
        assert {type(error) for error in errors.result()} == {LockUnavailable}
        return iteration_count

    with proxy.pause_forwarding():
        assert asyncio.run(count_iterations()) > 500


def test_closed_event_loop_leaves_no_connection(manager, redis, name):
    before = {client["id"] for client in redis.client_list()}
    for _ in range(20):
        asyncio.run(acquire_once(manager.hold(name)))
    assert len({client["id"] for client in redis.client_list()} - before) <= 1  # The last may be closing.
