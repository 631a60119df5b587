"""The lab's process. It sets up Django only after the environment points at temporary servers."""

import signal
import sys

import django
import msgspec

from loadtest.harness.environment import use_temporary_environment
from loadtest.lab.options import Options
from seckill.ops.processes import LaunchError


def main(options: Options) -> int:
    """Return the exit status: 1 for an unexpected or failed result, 2 for an unusable lock file."""
    with use_temporary_environment(
        postgresql=options.postgresql,
        DJANGO_SETTINGS_MODULE="loadtest.lab.settings",
        SECKILL_LAB_LANGUAGE=options.language,
    ):
        django.setup()
        from loadtest.lab.lock_check.run import check_lock
        from loadtest.lab.lock_check.trial import LockFileError
        from loadtest.lab.run import run_lab

        try:
            return 0 if (check_lock if options.lock_file else run_lab)(options) else 1
        except LockFileError as error:
            print(f"{options.lock_file}: {error}", file=sys.stderr)
            return 2


if __name__ == "__main__":
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        sys.exit(main(msgspec.json.decode(sys.argv[1], type=Options)))
    except LaunchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
