"""The subprocess of `seckill drill`, in which Django is configured only with temporary servers.

Arguments: the seed, then the drill names. Prints one line of JSON per drill; server logs go to stderr.
"""

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import django
import msgspec
from django.core.management import call_command

from loadtest.harness.environment import use_temporary_environment
from loadtest.harness.servers import run_postgresql
from loadtest.harness.shop import ManagedService
from seckill.ops.processes import LaunchError, find_free_port


def main(seed: str, *names: str) -> None:
    with ExitStack() as stack:
        stack.enter_context(use_temporary_environment(SECKILL_DEMO="true", EMAIL_URL="dummymail://"))
        launch = partial(run_postgresql, Path(stack.enter_context(TemporaryDirectory())), find_free_port())
        with launch() as server:
            os.environ["DATABASE_URL"] = server.url
        postgresql = ManagedService(launch)
        stack.callback(postgresql.stop)
        postgresql.start()
        django.setup()
        call_command("migrate", verbosity=0)

        from loadtest.drills.catalogue import get_drill
        from loadtest.drills.run import run_drill

        for name in names:
            print(f"--- {name}", file=sys.stderr, flush=True)
            result = run_drill(name, get_drill(name, int(seed)), postgresql)
            print(msgspec.json.encode(result).decode(), flush=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except LaunchError as error:
        sys.exit(str(error))
