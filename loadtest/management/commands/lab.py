import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.utils import translation
from django.utils.translation import gettext as _

from inventory.management.arguments import make_integer_parser
from loadtest.harness.servers import find_postgresql_executable
from loadtest.lab.options import Options, Size
from loadtest.lab.scenarios import SCENARIOS
from seckill.ops.processes import MissingExecutableError

MAX_BUYERS = 10_000
MAX_DELAY_SECONDS = 0.5
MAX_WORK_SECONDS = 300  # Per scenario, whose passes expire after 15 minutes.
LANGUAGES = {"en": "en", "zh": "zh-hans"}


def parse_delay(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= MAX_DELAY_SECONDS:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number of seconds from 0 to {MAX_DELAY_SECONDS}")


class Command(BaseCommand):
    help = "Break each kind of lock under real load on temporary servers, and show the fix."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("scenarios", nargs="*", metavar="SCENARIO", help=f"all, by default: {', '.join(SCENARIOS)}")
        add(
            "--units",
            type=make_integer_parser(1, MAX_BUYERS // 2),
            default=Size.units,
            help="default: %(default)s",
        )
        add("--buyers", type=make_integer_parser(2, MAX_BUYERS), help="default: twice the units")
        add("--delay", type=parse_delay, default=Size.delay, help="seconds of work in each purchase")
        add(
            "--locust-workers",
            type=make_integer_parser(0, 16),
            default=0,
            help="run Locust in distributed mode",
        )
        add("--postgresql", action="store_true", help="use PostgreSQL, even if no scenario needs it")
        add("--report", type=Path, default="lab-report.html", help="default: %(default)s")
        add("--json", action="store_true", help="print only a list, with an object for each scenario")
        add("--keep", action="store_true", help="leave the shop open afterwards, until Ctrl-C")
        add(
            "--lock", type=Path, metavar="FILE", help="test acquire_lock(redis_url, name) in this Python file"
        )
        add("--language", choices=LANGUAGES, default=detect_language(), help="default: from the locale")

    def handle(self, **arguments: Any) -> None:
        with translation.override(LANGUAGES[arguments["language"]]):
            options = build_options(**arguments)
        # This process's settings point at the user's database and Redis, so replace it with a new one.
        lab = [sys.executable, "-m", "loadtest.lab", msgspec.json.encode(options).decode()]
        # Python imports from the working directory first, where `orders` may be the user's module.
        os.chdir(settings.PACKAGE_DIR.parent)
        os.execv(sys.executable, lab)


def detect_language() -> str:
    """Read the locale variables in gettext's order of precedence."""
    values = (os.environ.get(name) for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))
    return "zh" if next(filter(None, values), "").startswith("zh") else "en"


def build_options(*, scenarios: list[str], report: Path, lock: Path | None, **arguments: Any) -> Options:
    names, units = list(dict.fromkeys(scenarios or SCENARIOS)), arguments["units"]
    size = Size(units, arguments["buyers"] or 2 * units, arguments["delay"], arguments["locust_workers"])
    if lock and (scenarios or arguments["keep"] or arguments["postgresql"] or size != Size()):
        raise CommandError(_("--lock can be combined only with --json, --report and --language."))
    if lock and not (lock.is_file() and os.access(lock, os.R_OK)):
        raise CommandError(_("Cannot read the file {path}.").format(path=lock))
    if unknown := [name for name in names if name not in SCENARIOS]:
        message = _("There is no scenario {name!r}. Choose from: {choices}")
        raise CommandError(message.format(name=unknown[0], choices=", ".join(SCENARIOS)))
    if not is_writable(report) or (lock and report.exists() and report.samefile(lock)):
        raise CommandError(
            _("Cannot write the report to {path}. Choose a file with --report.").format(path=report)
        )
    if size.buyers <= size.units:
        message = _("{buyers} buyers cannot oversell {units} units. Raise --buyers.")
        raise CommandError(message.format(buyers=size.buyers, units=size.units))
    if size.buyers * size.delay > MAX_WORK_SECONDS:
        raise CommandError(
            _("--buyers times --delay can be at most {limit} seconds").format(limit=MAX_WORK_SECONDS)
        )
    return Options(
        names,
        size,
        postgresql=not lock and (arguments["postgresql"] or should_use_postgresql(names)),
        report=str(report.absolute()),
        json=arguments["json"],
        keep=arguments["keep"],
        language=LANGUAGES[arguments["language"]],
        lock_file=str(lock.absolute()) if lock else "",
    )


def is_writable(path: Path) -> bool:
    if os.access(path, os.F_OK):
        return not path.is_dir() and os.access(path, os.W_OK)
    return os.access(path.parent, os.W_OK) and path.parent.is_dir()


def should_use_postgresql(names: list[str]) -> bool:
    """If one scenario needs PostgreSQL, run all on it, so that their throughput is comparable."""
    with suppress(MissingExecutableError):
        return any(SCENARIOS[name].needs_postgresql for name in names) and bool(
            find_postgresql_executable("initdb")
        )
    return False
