"""Runs one scenario and compares its counts with its expectation."""

from dataclasses import dataclass

from django.db import connection
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop
from redis import RedisError

from loadtest.harness.shop import Shop
from loadtest.lab.options import Size
from loadtest.lab.scenario import Counts, Scenario, ScenarioRun
from locks import LockError, LockUnsupported
from seckill.ops.processes import LaunchError, MissingExecutableError


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    scenario: Scenario
    size: Size
    as_expected: bool | None  # None if the scenario was not run.
    outcome_template: str  # Translated when it is read, because JSON output is always in English.
    counts: Counts | None = None
    detail: object = ""

    @property
    def outcome(self) -> str:
        return _(self.outcome_template).format(
            detail=self.detail, expected=_(self.scenario.expectation.label)
        )

    @property
    def status_label(self) -> str:
        return {True: self.outcome, False: _("UNEXPECTED"), None: _("not run")}[self.as_expected]

    @property
    def style(self) -> str:
        expected_style = "safe" if self.scenario.expectation.safe else "unsafe"
        return {True: expected_style, False: "unexpected", None: "skipped"}[self.as_expected]


def run_scenario(name: str, scenario: Scenario, size: Size, shop: Shop) -> ScenarioResult:
    size, expectation = scenario.adjust_size(size), scenario.expectation
    try:
        if scenario.needs_postgresql and connection.vendor != "postgresql":
            raise MissingExecutableError(
                _("PostgreSQL is not installed: apt-get install postgresql, or brew install postgresql")
            )
        counts = scenario.execute(ScenarioRun(name, scenario, size, shop))
    except (MissingExecutableError, LockUnsupported) as error:
        return ScenarioResult(name, scenario, size, None, gettext_noop("not run: {detail}"), detail=error)
    except (LaunchError, LockError, RedisError) as error:
        return ScenarioResult(name, scenario, size, False, gettext_noop("aborted: {detail}"), detail=error)
    if error_count := counts.log.codes["error"]:
        template = gettext_noop("{detail} requests got a server error")
        return ScenarioResult(name, scenario, size, False, template, counts, error_count)
    if expectation.is_met(counts):
        return ScenarioResult(name, scenario, size, True, expectation.label, counts)
    template = gettext_noop('the counts do not match "{expected}"{detail}')
    first_violation = f"; {counts.violations[0]}" if counts.violations else ""
    return ScenarioResult(name, scenario, size, False, template, counts, first_violation)
