"""Helpers for testing that a command uses only temporary servers, and that it detects a broken build."""

import select
import shutil
import socket
from contextlib import contextmanager

from tests.deploy.compose import ROOT


@contextmanager
def create_decoy_servers():
    """Yield variables that point the database and Redis at one socket, and assert that nothing connects."""
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        address = f"127.0.0.1:{decoy.getsockname()[1]}"
        redis = dict.fromkeys(("REDIS_URL", "SECKILL_LOCK_URL", "CELERY_BROKER_URL"), f"redis://{address}")
        yield {"DATABASE_URL": f"postgres://{address}/shop", **redis}
        assert not select.select([decoy], [], [], 0)[0], "the command connected to the user's servers"


def write_broken_build(directory, module, last_line):
    for package in ("seckill", "orders", "inventory", "locks", "loadtest"):
        shutil.copytree(ROOT / package, directory / package)
    with (directory / module).open("a") as source:
        source.write(f"\n{last_line}\n")
