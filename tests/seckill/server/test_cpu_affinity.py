import errno
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from seckill.ops.processes import run_process
from seckill.server.cpu_affinity import configure_cpu_scheduling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process choose its cores")
WORKER = """
import os, sys, time
from seckill.server.cpu_affinity import configure_cpu_scheduling
configure_cpu_scheduling(int(sys.argv[1]))
print([os.sched_getscheduler(0), sorted(os.sched_getaffinity(0))], flush=True)
time.sleep(60)
"""


def start_worker(stack, workers):
    worker = stack.enter_context(run_process([sys.executable, "-c", WORKER, workers], stdout=subprocess.PIPE))
    policy, cores = json.loads(worker.stdout.readline())
    assert policy == os.SCHED_BATCH
    return worker, cores


def test_each_worker_gets_own_core_and_replacement_reuses_freed_core():
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        workers = [start_worker(stack, len(cores)) for _ in cores]
        assert sorted(own for _, own in workers) == [[core] for core in cores]
        assert start_worker(stack, len(cores))[1] == cores, "an extra worker is not pinned"

        killed, freed = workers[-1]
        killed.kill()
        killed.wait()
        assert start_worker(stack, len(cores))[1] == freed


def test_workers_are_not_pinned_when_count_differs_from_cores():
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        assert start_worker(stack, len(cores) + 1)[1] == cores


@pytest.mark.parametrize("error_code", [errno.EPERM, errno.EINVAL, errno.ENOSYS], ids=errno.errorcode.get)
def test_unsupported_scheduling_policy_is_ignored(monkeypatch, error_code):
    monkeypatch.setattr(
        os, "sched_setscheduler", Mock(side_effect=OSError(error_code, os.strerror(error_code)))
    )
    configure_cpu_scheduling(worker_count=0)
    os.sched_setscheduler.assert_called_once()
