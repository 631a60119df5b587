from types import SimpleNamespace

from loadtest.drills import soak
from loadtest.drills.context import DrillResult


def test_soak_reports_leak_but_not_warm_up_or_spike(monkeypatch):
    samples = (
        {"leak": 100 + index, "warm_up": min(index, 20) * 10, "spike": 900 if index == 110 else 100}
        for index in range(soak.SAMPLE_COUNT)
    )
    monkeypatch.setattr(soak, "SOAK_SECONDS", 0)
    monkeypatch.setattr(soak, "collect_sample", lambda deployment: next(samples))
    context = SimpleNamespace(deployment=None, result=DrillResult(drill="soak"))
    list(soak.run_soak(context))
    assert context.result.problems == ["Growing: leak"]


def test_expiring_keys_are_compared_with_their_upper_bound():
    assert not soak.has_grown("session_keys", 900, 1200)
    assert not soak.has_grown("chart_keys", 225, 300)
    leaks = {"session_keys": (4500, 4500), "chart_keys": (225, 525), "other_keys": (5, 305)}
    assert all(soak.has_grown(name, *medians) for name, medians in leaks.items())
