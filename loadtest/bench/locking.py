"""Benchmarks of the lock on each backend, and of its asyncio form beside redis.asyncio's lock."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial

import redis.asyncio
from msgspec.structs import replace

from loadtest.bench.context import BenchContext
from loadtest.bench.figure import Figure
from loadtest.bench.timer import (
    Interval,
    measure_memory_mb,
    time_in_processes,
    time_repeatedly,
)
from loadtest.harness import lock_servers
from loadtest.harness.lock_servers import ServerGroup
from loadtest.harness.servers import run_redis
from loadtest.lab.purchase import get_lock_manager

CONTENDER_COUNT = 16
CONTENDED_HOLD_SECONDS = 0.001

Launcher = Callable[[], AbstractContextManager[ServerGroup]]


@contextmanager
def run_single_redis() -> Iterator[ServerGroup]:
    with run_redis() as server:
        yield ServerGroup(server.url, [server])


@contextmanager
def run_redlock() -> Iterator[ServerGroup]:
    """Disable the quarantine of new nodes, during which a majority is not sufficient."""
    with lock_servers.run_redlock() as group:
        yield ServerGroup(f"{group.url}?quarantine=0", group.nodes)


BACKENDS: dict[str, Launcher] = {
    "redis": run_single_redis,
    "sentinel": lock_servers.run_sentinel,
    "cluster": lock_servers.run_cluster,
    "redlock": run_redlock,
    "zookeeper": lock_servers.run_zookeeper,
    "consul": lock_servers.run_consul,
}


def measure_blocking_lock(context: BenchContext, launch: Launcher, name: str) -> list[Figure]:
    with launch() as group:
        get_lock_manager(group.url)  # Import the client library before the timed processes are forked.
        uncontended = time_repeatedly(partial(acquire_and_release, group.url, 0), context.job.seconds)
        contended = time_repeatedly(
            partial(acquire_and_release, group.url, CONTENDED_HOLD_SECONDS),
            context.job.seconds,
            CONTENDER_COUNT,
        )
        memory_mb = measure_memory_mb(*[node.process for node in group.nodes])
    return [
        replace(uncontended, memory_mb=memory_mb),
        replace(contended, benchmark=f"{name}-crowded", memory_mb=memory_mb),
    ]


def acquire_and_release(url: str, hold_seconds: float) -> None:
    with get_lock_manager(url).hold("bench", wait=60):
        if hold_seconds:
            time.sleep(hold_seconds)


def measure_asyncio_locks(context: BenchContext) -> list[Figure]:
    """Time both locks on one Redis, with one task in each process."""
    figures = []
    with run_redis() as server:
        for suffix, process_count, hold_seconds in (
            ("", 1, 0),
            ("-crowded", CONTENDER_COUNT, CONTENDED_HOLD_SECONDS),
        ):
            for name, is_baseline in (("lock-asyncio", False), ("lock-asyncio-redis-py", True)):
                collect = partial(collect_async_intervals, server.url, is_baseline, hold_seconds)
                figure = time_in_processes(collect, context.job.seconds, process_count)
                figures.append(replace(figure, benchmark=name + suffix))
    return figures


def collect_async_intervals(
    url: str, is_baseline: bool, hold_seconds: float, started_at: float, deadline: float
) -> list[Interval]:
    """Acquire and release until `deadline`, and return the iterations that ended after `started_at`."""

    async def run_iterations() -> list[Interval]:
        intervals, end = [], 0.0
        async with redis.asyncio.Redis.from_url(url) as client:
            baseline_lock, manager = client.lock("bench", timeout=10), get_lock_manager(url)
            while end < deadline:
                start = time.monotonic()
                lock: AbstractAsyncContextManager[object] = (
                    baseline_lock if is_baseline else manager.hold("bench", wait=60)
                )
                async with lock:
                    if hold_seconds:
                        await asyncio.sleep(hold_seconds)
                if (end := time.monotonic()) > started_at:
                    intervals.append((start, end))
        return intervals

    return asyncio.run(run_iterations())
