"""The subprocess of `seckill bench`. Its argument is a `Job` as JSON; it prints one line per figure."""

import os
import sys

import django
import msgspec

from loadtest.bench.figure import Job
from loadtest.harness.environment import use_temporary_environment
from seckill.ops.processes import LaunchError


def main(job: Job) -> None:
    postgresql = job.database == "postgresql"
    with use_temporary_environment(postgresql=postgresql, SECKILL_DEMO="true", EMAIL_URL="dummymail://"):
        results = os.fdopen(os.dup(1), "wb", buffering=0)
        os.dup2(2, 1)  # Redirect all other output to the log.
        django.setup()
        from loadtest.bench.run import run_job

        for result in run_job(job):
            results.write(msgspec.json.encode(result) + b"\n")


if __name__ == "__main__":
    try:
        main(msgspec.json.decode(sys.argv[1], type=Job))
    except LaunchError as error:
        sys.exit(str(error))
