"""The shop's settings with longer timeouts, so that a loaded machine cannot change a scenario's outcome."""

import os
from pathlib import Path

from seckill.settings import *  # noqa: F403
from seckill.settings import DATABASES, LOCALE_PATHS, LOGGING

SECKILL_LAB = True
LANGUAGE_CODE = os.environ.get("SECKILL_LAB_LANGUAGE", "en")
LOCALE_PATHS.insert(0, Path(__file__).parents[1] / "locale")  # The lab's terms take precedence.

options = DATABASES["default"]["OPTIONS"]
if "timeout" in options:
    options["timeout"] = 60
else:
    options |= {"options": "", "connect_timeout": 60}
if "pool" in options:
    options["pool"] = {"min_size": 10, "timeout": 60}
else:
    DATABASES["default"]["CONN_MAX_AGE"] = None

# The scenarios lose locks deliberately, so suppress the warnings.
LOGGING |= {"root": {"handlers": ["console"], "level": "ERROR"}, "loggers": {}}
