"""Controls: a safe scenario without its guard, or an unsafe one with a guard, is reported as unexpected."""

from dataclasses import replace

import pytest

from loadtest.harness import lock_servers
from loadtest.lab import run
from loadtest.lab.options import Options, Size
from loadtest.lab.result import run_scenario
from loadtest.lab.scenario import run_lab_shop
from loadtest.lab.scenarios import SCENARIOS, transfer_ordered
from loadtest.lab.trace import Barrier
from locks import LockTimeout

pytestmark = pytest.mark.full
SMALL = Size(units=4, buyers=10)


@pytest.fixture(scope="module")
def shop(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock(), run_lab_shop() as shop:
        yield shop


@pytest.mark.parametrize(
    ("name", "strategy_name"),
    [
        ("process-lock", "no-lock"),
        ("watchdog", "short-lease"),
        ("fenced", "paused-holder"),
        ("checkout-paused-holder", "paused-holder"),
        ("checkout-failover", "failover"),
        ("order-lock", "no-order-lock"),
        ("product-lock", "global-lock"),
        ("no-lock", "conditional-update"),
        ("blind-release", "check-then-delete"),  # No barrier separates its check from its DEL.
    ],
)
def test_scenario_with_swapped_strategy_is_unexpected(shop, db, name, strategy_name):
    scenario = replace(SCENARIOS[name], strategy=SCENARIOS[strategy_name].strategy)
    if name == "process-lock":
        scenario = replace(scenario, barriers=[Barrier("reads #1", until="reads #2")])
    result = run_scenario(name, scenario, SMALL, shop)
    assert result.as_expected is False
    assert result.outcome.startswith("the counts do not match")


def test_auditor_without_read_locks_observes_partial_transfer(shop, db, monkeypatch):
    monkeypatch.setattr(transfer_ordered, "read_total_under_locks", transfer_ordered.get_total_balance)
    scenario = replace(
        transfer_ordered.scenario, barriers=[Barrier("debits account #1", "reads a total of #1")]
    )
    result = run_scenario("audit", scenario, SMALL, shop)
    assert result.as_expected is False
    assert "The auditor read a total of 1999" in result.outcome


def test_lock_timeout_in_scenario_is_reported_as_unexpected(shop, db):
    def raise_timeout(run):
        raise LockTimeout("Timed out")

    result = run_scenario("timeout", replace(transfer_ordered.scenario, execute=raise_timeout), SMALL, shop)
    assert (result.as_expected, result.outcome) == (False, "aborted: Timed out")


def test_missing_executable_skips_scenario_with_install_hint(shop, db, monkeypatch, tmp_path):
    monkeypatch.setattr(lock_servers, "ZOOKEEPER_JAR", tmp_path / "absent.jar")
    monkeypatch.delenv("CLASSPATH", raising=False)
    result = run_scenario("zookeeper", SCENARIOS["zookeeper"], SMALL, shop)
    assert result.as_expected is None
    assert "apt-get install zookeeper" in result.outcome


def test_unexpected_scenario_fails_run_without_stopping_it(db, monkeypatch, tmp_path, capfd):
    monkeypatch.setitem(SCENARIOS, "no-lock", replace(SCENARIOS["no-lock"], strategy=None))
    options = Options(["no-lock", "checkout"], SMALL, False, str(tmp_path / "report"), json=False, keep=False)
    assert run.run_lab(options) is False
    rows = [line.split() for line in capfd.readouterr().out.splitlines()]
    assert [(row[0], row[-1]) for row in rows if row[1:3] == ["4", "4"]] == [
        ("no-lock", "UNEXPECTED"),
        ("checkout", "exact"),
    ]
    report = (tmp_path / "report").read_text()
    assert "the counts do not match" in report
    assert "strategies compared" not in report  # The checkout has nothing to be compared with.
