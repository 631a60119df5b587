"""One run of the lab: execute the scenarios, print the results, write the report, and handle `--keep`."""

import json
from pathlib import Path

from django.db import connection
from django.utils.translation import gettext as _
from rich.console import Console

from loadtest.lab.keep import keep_shop_running
from loadtest.lab.options import Options
from loadtest.lab.report import write_report
from loadtest.lab.result import run_scenario
from loadtest.lab.scenario import run_lab_shop
from loadtest.lab.scenarios import SCENARIOS
from loadtest.lab.terminal import build_json_row, build_progress_line, build_table


def run_lab(options: Options) -> bool:
    """Return whether every scenario that ran met its expectation."""
    progress = Console(stderr=True, highlight=False, soft_wrap=True, quiet=options.json)
    progress.print(
        _("Starting Redis, {database} and two web servers on temporary data.").format(
            database=connection.display_name
        )
    )
    with run_lab_shop() as shop:
        results = []
        for number, name in enumerate(options.scenarios, 1):
            position = f"{number:>2}/{len(options.scenarios)}"
            with progress.status(f"{position} {name}"):
                results.append(run_scenario(name, SCENARIOS[name], options.size, shop))
            progress.print(position, build_progress_line(results[-1]))
        if options.json:
            print(json.dumps([build_json_row(result) for result in results], indent=2), flush=True)
        else:
            Console().print(build_table(results))
        write_report(results, options.size, Path(options.report))
        progress.print(_("The timelines are in {path}").format(path=options.report), markup=False)
        if options.keep:
            keep_shop_running(results, shop)
    return all(result.as_expected is not False for result in results)
