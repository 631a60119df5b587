import fcntl
import os
import signal
import socket
import subprocess
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import connection

from inventory.management.arguments import make_integer_parser, parse_port
from seckill.data_directory import ensure_data_directory
from seckill.ops.bootstrap import prepare_shop
from seckill.ops.processes import Process, is_http_ready, is_listening, run_process, wait_until
from seckill.ops.services import (
    build_beat_command,
    build_redis_command,
    build_web_command,
    build_worker_command,
)


class Command(BaseCommand):
    help = "Run the whole shop on loopback: web, worker, beat and, without REDIS_URL, a private Redis."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=parse_port, default=8000)
        cores = min(os.cpu_count() or 1, 4)
        parser.add_argument("--workers", type=make_integer_parser(1, 64), default=cores, help="web processes")
        parser.add_argument("--no-demo", action="store_true", help="no demo sales and no demo payments")

    def handle(self, *, port: int, workers: int, no_demo: bool, **options: Any) -> None:
        self.run_shop(port, build_web_command(port, workers), demo=not no_demo)

    def run_shop(self, port: int, web_command: list[object], *, demo: bool) -> None:
        url, demo = f"http://127.0.0.1:{port}", demo and not settings.SECKILL_PRODUCTION
        os.environ.update(SECKILL_DEMO=str(demo), SECKILL_LOCAL_URL=url)
        for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop_signal, signal.default_int_handler)
        with suppress(KeyboardInterrupt), lock_data_directory(), ExitStack() as stack:
            require_free_port(port)
            processes = {}
            if settings.PRIVATE_REDIS_SOCKET:
                processes["Redis"] = stack.enter_context(run_private_redis(settings.PRIVATE_REDIS_SOCKET))
            prepare_shop(demo=demo)
            connection.close()
            processes["The worker"] = stack.enter_context(run_process(build_worker_command()))
            processes["Beat"] = stack.enter_context(run_process(build_beat_command(settings.DATA_DIR)))
            server = processes["The web server"] = stack.enter_context(run_process(web_command))
            wait_until(lambda: is_http_ready(f"{url}/healthz"), "the web server", process=server)
            address = settings.DATA_DIR / "address"  # For `seckill rehearse`.
            address.write_text(url)
            stack.callback(address.unlink, missing_ok=True)
            print(f"Shop   {url}/\nAdmin  {url}/admin/\nData   {settings.DATA_DIR}")
            print("Press Ctrl-C to stop.", flush=True)
            while True:
                for name, process in processes.items():
                    if process.poll() is not None:
                        raise CommandError(f"{name} stopped with exit status {process.returncode}")
                time.sleep(0.2)
        print("Stopped.")


@contextmanager
def lock_data_directory() -> Iterator[None]:
    with (ensure_data_directory(settings.DATA_DIR) / "up.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The kernel releases it after SIGKILL.
        except BlockingIOError:
            raise CommandError(
                f"A shop is already running on {settings.DATA_DIR}. Stop it, or set SECKILL_DATA_DIR."
            ) from None
        yield


def require_free_port(port: int) -> None:
    # Granian binds with SO_REUSEPORT, and would silently share the port with another shop.
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise CommandError(f"Cannot use port {port}: {os.strerror(error.errno or 0)}. Try --port.") from None


@contextmanager
def run_private_redis(path: Path) -> Iterator[Process]:
    ensure_data_directory(path.parent)
    command = build_redis_command("--port", 0, "--unixsocket", path, "--unixsocketperm", 600)
    with run_process(command, cwd=settings.DATA_DIR, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: is_listening(path), "Redis", process=process)
        yield process
