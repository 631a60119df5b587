import pytest

from loadtest.lab.options import Size
from loadtest.lab.result import run_scenario
from loadtest.lab.scenario import run_lab_shop
from loadtest.lab.scenarios import bots


@pytest.mark.full
def test_scenario_is_unexpected_when_neither_sale_has_waiting_room(db, monkeypatch):
    run_sale = bots.run_sale
    monkeypatch.setattr(
        bots, "run_sale", lambda *arguments, waiting_room: run_sale(*arguments, waiting_room=False)
    )
    with run_lab_shop() as shop:
        result = run_scenario("bots", bots.scenario, Size(), shop)
    assert result.counts.is_exact
    assert result.as_expected is False
