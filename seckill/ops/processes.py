"""Run child processes that never outlive their parent, and poll for their readiness."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Server:
    url: str
    port: int
    process: Process


class LaunchError(Exception):
    """A server could not start. The message gives the cause."""


class MissingExecutableError(LaunchError):
    """A server is not installed."""


def find_executable(*names: str, extra_directories: Sequence[Path] = ()) -> str:
    """Return the path of the first of `names` that is installed."""
    directories = [Path(sys.executable).parent, os.environ.get("PATH", ""), *extra_directories]
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(map(str, directories))):
            return path
    raise MissingExecutableError(f"{' or '.join(names)} is not installed, or not on PATH")


@contextmanager
def run_process(
    command: Sequence[object], *, stop: signal.Signals = signal.SIGTERM, **options: Any
) -> Iterator[Process]:
    """Run `command` in a new process group, and send it `stop` on exit. `options` are passed to Popen."""
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    with subprocess.Popen([str(argument) for argument in command], **options) as process:
        # The watchdog kills the group when its stdin closes: after the block, or if this process is killed.
        watchdog_command = ["sh", "-c", f"read _; kill -s KILL -- -{process.pid} 2>/dev/null"]
        with subprocess.Popen(watchdog_command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
            try:
                yield process
            finally:
                process.send_signal(stop)
                process.send_signal(signal.SIGCONT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                watchdog.communicate(b"\n")


def wait_until(
    condition: Callable[[], object],
    description: str,
    *,
    timeout_seconds: float = 60,
    process: Process | None = None,
) -> None:
    """Poll `condition` until it is true. Raise LaunchError after `timeout_seconds`, or if `process` exits."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if process and process.poll() is not None:
            raise LaunchError(f"{description} stopped with exit status {process.returncode}")
        if time.monotonic() > deadline:
            raise LaunchError(f"Timed out after {timeout_seconds:g} s waiting for {description}")
        time.sleep(0.02)


def find_free_port() -> int:
    """Leave the port in TIME_WAIT: a server can bind it, but a concurrent bind to port 0 cannot select it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def is_listening(address: int | Path) -> bool:
    """Return whether `address`, a loopback port or a Unix socket, accepts connections."""
    is_unix = isinstance(address, Path)
    with socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET) as probe:
        return probe.connect_ex(str(address) if is_unix else ("127.0.0.1", address)) == 0


def is_http_ready(url: str) -> bool:
    """Return whether a GET of `url`, over plain HTTP and with no proxy, returns 200."""
    parts = urlsplit(url)
    with suppress(OSError, HTTPException), closing(HTTPConnection(parts.netloc, timeout=2)) as client:
        client.request("GET", parts.path)
        return client.getresponse().status == 200
    return False
