"""An environment that points the shop's processes at temporary servers, never at the user's own."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.harness import servers
from seckill.ops.processes import LaunchError, run_process
from seckill.ops.services import IMPORT_ROOT

SETTING_PREFIXES = (
    "SECKILL_",
    "STRIPE_",
    "CELERY_",
    "GRANIAN_",
    "PROMETHEUS_",
    "PG",
    "DATABASE_URL",
    "EMAIL_URL",
)
MAX_OPEN_FILES = 10_000  # The usual soft limit of 1,024 is too low for thousands of connections.


@contextmanager
def create_temporary_environment(*, postgresql: bool = False) -> Iterator[dict[str, str]]:
    """Yield the variables of a new data directory, Redis and unmigrated database, all deleted afterwards."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
    with ExitStack() as stack:
        environment["DJANGO_SETTINGS_MODULE"] = "seckill.settings"
        environment["SECKILL_DATA_DIR"] = stack.enter_context(TemporaryDirectory(prefix="seckill-"))
        environment["REDIS_URL"] = stack.enter_context(servers.run_redis()).url
        if postgresql:
            environment["DATABASE_URL"] = stack.enter_context(servers.run_postgresql()).url
        yield environment


@contextmanager
def use_temporary_environment(*, postgresql: bool = False, **variables: str) -> Iterator[None]:
    """Permanently replace `os.environ` with a temporary environment. Call `django.setup` inside the block."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # -1 means unlimited.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(MAX_OPEN_FILES, hard_limit % 2**63), hard_limit))
    with create_temporary_environment(postgresql=postgresql) as environment:
        os.environ.clear()
        os.environ.update(environment, **variables)
        yield


def stream_module_output(module: str, *arguments: object, log_path: Path) -> Iterator[bytes]:
    """Run `module` in a subprocess, append its stderr to `log_path`, and yield the lines of its stdout.

    A management command is already configured with the user's servers, and cannot switch to others.
    """
    command = [sys.executable, "-m", module, *arguments]
    with (
        log_path.open("ab") as log,
        # In the user's working directory, a module such as `orders` could shadow the project's.
        run_process(
            command, stop=signal.SIGINT, cwd=IMPORT_ROOT, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):
        yield from process.stdout or ()
        if process.wait():
            raise LaunchError(log_path.read_text(errors="replace").strip().rpartition("\n")[2])
