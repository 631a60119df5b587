"""Temporary Redis, PostgreSQL and web servers on loopback, for the tests and the lab."""

import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seckill.ops.processes import (
    LaunchError,
    Server,
    find_executable,
    find_free_port,
    is_http_ready,
    is_listening,
    run_process,
    wait_until,
)
from seckill.ops.services import build_redis_command, build_web_command


@contextmanager
def run_redis(*options: object, port: int | None = None) -> Iterator[Server]:
    """Run an empty Redis. To restart a killed one, pass its `port`."""
    # Another process can take a free port before Redis binds it, so try up to three ports.
    for remaining_attempts in (2, 1, 0):
        server_port = port or find_free_port()
        command = build_redis_command("--bind", "127.0.0.1", "--port", server_port, *options)
        with (
            TemporaryDirectory() as directory,
            run_process(command, cwd=directory, stdout=subprocess.DEVNULL) as process,
        ):
            try:
                wait_until(partial(is_listening, server_port), "Redis", process=process)
            except LaunchError:
                if remaining_attempts:
                    continue
                raise
            yield Server(f"redis://127.0.0.1:{server_port}/0", server_port, process)
            return


def find_postgresql_executable(name: str) -> Path:
    """Also search /usr/lib/postgresql, because Debian installs the server's executables outside PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return Path(find_executable("initdb", extra_directories=debian)).resolve().with_name(name)


def get_postgresql_process_options(directory: str | Path) -> dict[str, Any]:
    """Return Popen options to run a PostgreSQL program in `directory`, without output and never as root."""
    options = {"cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    if os.geteuid() == 0:
        shutil.chown(directory, "nobody")
        options["user"] = "nobody"
    return options


@contextmanager
def run_postgresql(directory: Path | None = None, port: int | None = None) -> Iterator[Server]:
    """Run a new cluster with default durability. To restart one, pass the same `directory` and `port`."""
    port = port or find_free_port()
    with TemporaryDirectory() as temporary_directory:
        directory = directory or Path(temporary_directory)
        options, password = get_postgresql_process_options(directory), directory / "password"
        if not password.exists():
            password.write_text(secrets.token_hex(16))
            login = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile", "password"]
            storage = ["-E", "UTF8", "--locale", "C", "--no-sync", "data"]
            subprocess.run([find_postgresql_executable("initdb"), *login, *storage], check=True, **options)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        serve = [find_postgresql_executable("postgres"), "-D", "data", "-k", "", *address]
        with run_process(serve, stop=signal.SIGQUIT, **options) as process:
            ping = [str(find_postgresql_executable("pg_isready")), "-U", "postgres", *address]
            wait_until(lambda: subprocess.call(ping, **options) == 0, "PostgreSQL", process=process)
            url = f"postgres://postgres:{password.read_text()}@127.0.0.1:{port}/postgres"
            yield Server(url, port, process)


@contextmanager
def run_web_server(
    environment: Mapping[str, str], workers: int = 1, *, port: int | None = None, **options: str
) -> Iterator[Server]:
    """Run the shop's web server with the database and Redis that `environment` specifies."""
    port = port or find_free_port()
    with run_process(build_web_command(port, workers, **options), env=environment) as process:
        wait_until(
            lambda: is_http_ready(f"http://127.0.0.1:{port}/healthz"), "the web server", process=process
        )
        yield Server(f"http://127.0.0.1:{port}", port, process)
