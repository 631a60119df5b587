"""The command lines of the shop's three kinds of process."""

import sys
from pathlib import Path

from seckill.ops.processes import find_executable

# -P omits the working directory from sys.path: `orders` or `locks` there may be the user's own module.
RUN_MODULE = (sys.executable, "-P", "-m")
IMPORT_ROOT = Path(__file__).parents[2]


def build_redis_command(*options: object) -> list[object]:
    """Disable persistence: Redis holds only locks, caches and periodic task messages."""
    return [find_executable("redis-server", "valkey-server"), "--save", "", *options]


def build_web_command(
    port: int, workers: int, *, host: str = "127.0.0.1", application: str = "seckill.asgi:application"
) -> list[object]:
    return [
        # An environment variable, not an option, because each worker also reads it.
        *(find_executable("env"), f"GRANIAN_WORKERS={workers}"),
        *(*RUN_MODULE, "granian", "--interface", "asgi", "--http", "1", "--no-ws", "--loop", "uvloop"),
        *("--host", host, "--port", port, "--log-level", "error"),
        *("--backlog", 4096, "--backpressure", 8192),  # Above the batcher's queue size, so it can shed load.
        *("--http1-buffer-size", 32 * 1024, "--http1-header-read-timeout", 15_000),
        *("--respawn-failed-workers", "--workers-kill-timeout", 8),
        *("--working-dir", IMPORT_ROOT, IMPORT_ROOT / application),  # Granian does not chdir.
    ]


def build_worker_command() -> list[object]:
    options = ("--without-gossip", "--without-mingle", "--without-heartbeat")
    # Celery closes its database connection after each task, so the worker needs a pool.
    pooled = (find_executable("env"), "SECKILL_POOLED=true")
    return [*pooled, *build_celery_command("worker"), "--pool", "threads", "--concurrency", 8, *options]


def build_beat_command(directory: Path) -> list[object]:
    return [*build_celery_command("beat"), "--schedule", directory / "beat-schedule"]


def build_celery_command(role: str) -> list[object]:
    return [*RUN_MODULE, "seckill.tasks.celery_cli", "--quiet", "--app", "seckill.tasks.celery", role]
