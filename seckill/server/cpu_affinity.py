"""Linux scheduling for a web process, whose threads pass every request between them several times."""

import os
import socket
import sys
from contextlib import suppress


def configure_cpu_scheduling(worker_count: int) -> None:
    """Call this before any thread starts. `worker_count` is the number of web processes in this server."""
    if sys.platform != "linux":
        return
    with suppress(OSError):  # Some sandboxes forbid these calls, and musl does not implement them.
        # Under SCHED_BATCH a woken thread does not preempt its waker, so each handles many requests in a row.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # With one process for each core, pinning keeps a process's requests in that core's cache.
        # With fewer processes, it is unknown which cores the other programs leave idle.
        if len(cores := os.sched_getaffinity(0)) == worker_count:
            os.sched_setaffinity(0, reserve_core(cores))


def reserve_core(cores: set[int]) -> set[int]:
    """Return one of `cores` that no sibling process has reserved, or all of them if none is free."""
    with socket.socket(socket.AF_UNIX) as reservation:
        for core in cores:
            with suppress(OSError):
                reservation.bind(f"\0seckill-web:{os.getppid()}:core:{core}")
                reservation.detach()  # The abstract socket name stays bound until this process exits.
                return {core}
    return cores
