"""Times a Python callable: once, or repeatedly in several processes."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain

import psutil

from loadtest.bench.figure import Figure
from seckill.ops.processes import Process

WARM_UP_SECONDS = 0.5

Action = Callable[[], object]
Interval = tuple[float, float]  # The start and the end of one call.


def time_once(action: Action, unit_count: int = 1) -> Figure:
    started_at = time.monotonic()
    action()
    return compute_figure([(started_at, time.monotonic())], started_at, unit_count)


def time_repeatedly(action: Action, seconds: float, process_count: int = 1) -> Figure:
    """Each forked process calls `action` at least once. It must be picklable and not use the database."""
    return time_in_processes(partial(collect_intervals, action), seconds, process_count)


def time_in_processes(
    collect: Callable[[float, float], list[Interval]], seconds: float, process_count: int
) -> Figure:
    """Call `collect(started_at, deadline)` in each forked process, and combine the intervals."""
    with multiprocessing.get_context("fork").Pool(process_count) as pool:
        started_at = time.monotonic() + WARM_UP_SECONDS
        intervals = pool.starmap(collect, [(started_at, started_at + seconds)] * process_count, chunksize=1)
    return compute_figure(list(chain.from_iterable(intervals)), started_at)


def collect_intervals(action: Action, started_at: float, deadline: float) -> list[Interval]:
    """Call `action` until `deadline`, and return the calls that ended after `started_at`."""
    intervals, end = [], 0.0
    while end < deadline:
        start = time.monotonic()
        action()
        if (end := time.monotonic()) > started_at:
            intervals.append((start, end))
    return intervals


def compute_figure(intervals: list[Interval], started_at: float, unit_count: int = 1) -> Figure:
    # A call that began during the warm-up counts only for its fraction after `started_at`.
    call_count = sum((end - max(start, started_at)) / (end - start) for start, end in intervals)
    durations_ms = sorted(1000 * (end - start) for start, end in intervals)
    return Figure(
        rate=unit_count * call_count / (max(end for _, end in intervals) - started_at),
        p50_ms=durations_ms[len(durations_ms) // 2],
        p99_ms=durations_ms[len(durations_ms) * 99 // 100],
    )


def measure_memory_mb(*processes: Process) -> float:
    """Return the total resident memory of `processes` and their descendants."""
    total_bytes = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            total_bytes += sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)])
    return total_bytes / 2**20
