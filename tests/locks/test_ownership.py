"""Which callers count as one owner, and the decorator."""

import asyncio
import contextvars
import functools
from contextlib import asynccontextmanager, contextmanager

import pytest
from asgiref.sync import sync_to_async

import locks
from locks import LockTimeout, LockUnsupported
from seckill.ops.processes import wait_until
from tests.locks.contenders import TIMEOUT_SECONDS, acquire_and_get_token, get_holders, is_free, run_in_thread


async def acquire_once(hold):
    async with hold as held:
        return held.fence


def test_same_task_reenters_and_child_task_does_not(manager, name):
    async def run_task():
        async with manager.hold(name) as held:
            await sync_to_async(acquire_and_get_token)(manager.hold(f"{name}-other"))
            assert await acquire_once(manager.hold(name, wait=0)) == held.fence
            assert acquire_and_get_token(manager.hold(name, wait=0)) == held.fence
            with pytest.raises(LockTimeout):
                await asyncio.create_task(acquire_once(manager.hold(name, wait=0)))
            with pytest.raises(LockTimeout):
                await asyncio.to_thread(acquire_and_get_token, manager.hold(name, wait=0))

    asyncio.run(run_task())
    assert is_free(manager, name)


def test_tasks_that_share_a_context_are_different_owners(manager, name):
    hold = manager.hold(name, wait=0)

    async def run_tasks(context):
        first = asyncio.create_task(hold.__aenter__(), context=context)
        await first
        with pytest.raises(LockTimeout):
            await asyncio.create_task(acquire_once(hold), context=context)
        await hold.__aexit__(None)

    asyncio.run(run_tasks(contextvars.Context()))


@pytest.mark.parametrize("uses_second_manager", [False, True])
def test_blocking_with_raises_instead_of_deadlocking_event_loop(group, manager, name, uses_second_manager):
    managers = [manager, locks.connect(group.url) if uses_second_manager else manager]

    async def sell_unit(manager):
        with manager.hold(name, wait=600):
            await asyncio.sleep(0)

    async def run_tasks():
        return await asyncio.gather(*map(sell_unit, managers), return_exceptions=True)

    first, second = asyncio.run(run_tasks())
    assert first is None
    assert isinstance(second, LockUnsupported)
    assert "use `async with`" in str(second)


def test_requests_that_share_a_pool_thread_are_different_owners(manager, name):
    """FastAPI runs each half of a generator dependency in a new copy of the request's context."""

    @contextmanager
    def lock_product():
        with manager.hold(name, wait=0):
            yield

    first, second = lock_product(), lock_product()
    contextvars.copy_context().run(first.__enter__)
    with pytest.raises(LockTimeout):
        contextvars.copy_context().run(second.__enter__)
    run_in_thread(first.__exit__, None, None, None).result(TIMEOUT_SECONDS)
    assert is_free(manager, name)


def test_generators_that_share_a_hold_exit_their_own_leases(manager, name):
    hold = manager.hold(name, wait=0)

    @contextmanager
    def lock_product():
        with hold:
            yield

    evicted, successor = lock_product(), lock_product()
    contextvars.copy_context().run(evicted.__enter__)
    assert manager.force_release(name, get_holders(manager, name)[0].token, by="test")
    contextvars.copy_context().run(successor.__enter__)
    contextvars.copy_context().run(successor.__exit__, None, None, None)
    assert is_free(manager, name)
    with pytest.raises(locks.LockLost):
        contextvars.copy_context().run(evicted.__exit__, None, None, None)


@pytest.mark.full
def test_generator_keeps_renewing_after_its_pool_thread_exits(manager, name):
    def lock_product():
        with manager.hold(name, lease=1):
            yield

    dependency = lock_product()
    run_in_thread(next, dependency).result(TIMEOUT_SECONDS)
    wait_until(lambda: get_holders(manager, name)[0].age > 1.5, "a renewal")
    assert list(dependency) == []


def test_decorator_locks_async_function_under_derived_name(manager, name):
    @manager.hold(lambda product_id: f"{name}:{product_id}")
    async def check_product(product_id):
        await asyncio.sleep(0)
        return is_free(manager, f"{name}:1"), is_free(manager, f"{name}:2")

    assert asyncio.run(check_product(1)) == (False, True)
    assert asyncio.run(check_product(product_id=2)) == (True, False)


def test_derived_names_are_validated_and_need_a_decorator(manager):
    list_names = manager.hold_all(lambda *names: names)(lambda *_: [each.name for each in manager.holders()])
    assert {"a", "b"} <= set(list_names("b", "a"))
    with pytest.raises(ValueError, match="name"):
        list_names("")
    with pytest.raises(TypeError, match="only as a decorator"):
        acquire_and_get_token(manager.hold(str))


async def run_coroutine(calls):
    calls.append(1)


def run_generator(calls):
    yield calls.append(1)


async def run_async_generator(calls):
    yield calls.append(1)


def create_task(calls):
    return asyncio.create_task(run_coroutine(calls))


@pytest.mark.parametrize(
    "function",
    [
        run_coroutine,
        run_generator,
        run_async_generator,
        create_task,
        contextmanager(run_generator),
        asynccontextmanager(run_async_generator),
    ],
)
def test_decorator_rejects_wrapper_whose_body_runs_later(manager, name, function):
    calls = []

    @manager.hold(name)
    @functools.wraps(function)
    def call_function():
        return function(calls)

    async def run_task():
        with pytest.raises(TypeError, match="after its lock is released"):
            call_function()
        await asyncio.sleep(0)

    asyncio.run(run_task())
    assert calls == []
    assert is_free(manager, name)
