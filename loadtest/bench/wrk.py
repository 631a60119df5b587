"""Measures peak HTTP throughput with wrk, because Locust cannot saturate the shop on a small machine."""

import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.bench.figure import BenchmarkError, Figure
from loadtest.bench.timer import WARM_UP_SECONDS, measure_memory_mb
from loadtest.harness.shop import ManagedService
from seckill.ops.processes import Process, Server, find_executable, run_process, wait_until

SCRIPT = Path(__file__).with_name("requests.lua")
BYTES_PER_STATUS = len("200\n")


@dataclass(frozen=True)
class Load:
    server: Server | ManagedService
    requests: Iterable[bytes]
    connections: int = 100
    expected_status: int = 200
    count_rows: Callable[[], int] | None = None  # If set, the rate is of stored rows instead of responses.
    allow_503: bool = False  # For a strategy whose lock acquisition times out by design.

    def measure_during(self, action: Callable[[], object]) -> Figure:
        """Warm up, then measure until `action` returns."""
        with self._run_wrk() as (wrk, log):
            get_count = self.count_rows or (lambda: log.stat().st_size // BYTES_PER_STATUS)
            wait_until(lambda: log.stat().st_size, "wrk's first response", process=wrk)
            time.sleep(WARM_UP_SECONDS)
            started_at, initial_count = time.monotonic(), get_count()
            action()
            wait_until(
                lambda: get_count() > initial_count or self._count_unexpected_statuses(log),
                "a completed request",
            )
            seconds, completed_count = time.monotonic() - started_at, get_count() - initial_count
            error_count, p50, p99 = stop_wrk(wrk)
            if (unexpected := self._count_unexpected_statuses(log)) or error_count:
                raise BenchmarkError(
                    f"Expected only {self.expected_status}, but got {unexpected} "
                    f"and {error_count} socket errors"
                )
            shed_count = log.read_text().count("503")
        return Figure(
            rate=completed_count / seconds,
            p50_ms=None if shed_count else p50 / 1000,
            p99_ms=None if shed_count else p99 / 1000,
            memory_mb=measure_memory_mb(self.server.process),
            turned_away=shed_count,
        )

    def _count_unexpected_statuses(self, log: Path) -> dict[int, int]:
        expected = {self.expected_status, 503} if self.allow_503 else {self.expected_status}
        statuses = Counter(int(line) for line in log.read_text().split("\n")[:-1])
        return {status: count for status, count in statuses.items() if status not in expected}

    @contextmanager
    def _run_wrk(self) -> Iterator[tuple[Process, Path]]:
        options = ["--threads", 1, "--connections", self.connections, "--duration", "10m", "--timeout", "30s"]
        command = [find_executable("wrk"), *options, "--script", SCRIPT, self.server.url]
        # SIGINT must not end wrk before it installs its handler.
        ignore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
        with TemporaryDirectory() as directory:
            Path(directory, "requests").write_bytes(b"\0".join(self.requests))
            Path(directory, "statuses").touch()
            with run_process(command, cwd=directory, stdout=subprocess.PIPE, preexec_fn=ignore_sigint) as wrk:
                yield wrk, Path(directory, "statuses")


def stop_wrk(wrk: Process) -> list[int]:
    """Return the script's last output line: the socket error count, and p50 and p99 in microseconds."""

    def send_sigint_and_poll() -> bool:
        wrk.send_signal(signal.SIGINT)
        return wrk.poll() is not None

    wait_until(send_sigint_and_poll, "wrk to exit")
    return [int(field) for field in wrk.communicate()[0].splitlines()[-1].split()]
