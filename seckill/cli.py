"""The `seckill` command: Django's command line, with no traceback for operational errors."""

import os
import sys

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.management import execute_from_command_line
from django.db import OperationalError, ProgrammingError

from locks import LockTimeout, LockUnavailable
from seckill.ops.processes import LaunchError


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "seckill.settings")
    try:
        execute_from_command_line()
    except (ImproperlyConfigured, LaunchError, LockTimeout) as error:
        sys.exit(str(error))
    except ValidationError as error:
        sys.exit("\n".join(error.messages))
    except LockUnavailable as error:
        sys.exit(f"{error}\nStart the shop with `seckill up`, or check REDIS_URL and SECKILL_LOCK_URL.")
    except (OperationalError, ProgrammingError) as error:
        sys.exit(f"Database error: {error}\nCheck DATABASE_URL. A new database needs `seckill migrate`.")
    except KeyboardInterrupt:
        sys.exit(130)
