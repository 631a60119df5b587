"""Polling on the backends that have no queue."""

from unittest.mock import Mock

import pytest

import locks
from loadtest.harness import lock_servers
from locks.backends import backoff
from tests.locks.contenders import LONG_OPTIONS, acquire_and_get_token, hold_in_thread
from tests.locks.servers import build_parameters


@pytest.mark.parametrize(
    ("attempt_seconds", "remaining_seconds", "expected"),
    [(0.001, 9, 0.04), (0.01, 9, 0.4), (5, 9, 1), (5, 0.2, 0.2), (5, -1, 0)],
)
def test_backoff_grows_with_attempt_duration_up_to_limits(
    monkeypatch, attempt_seconds, remaining_seconds, expected
):
    monkeypatch.setattr(backoff.random, "uniform", max)
    assert backoff.compute_backoff(attempt_seconds, remaining_seconds) == pytest.approx(expected)


@pytest.mark.parametrize("launch", build_parameters(lock_servers.run_redlock, lock_servers.run_consul))
def test_repeated_failures_back_off(launch, name, monkeypatch):
    monkeypatch.setattr(backoff, "compute_backoff", Mock(side_effect=InterruptedError))
    with launch() as group:
        manager = locks.connect(group.url)
        with hold_in_thread(manager.hold(name, **LONG_OPTIONS)), pytest.raises(InterruptedError):
            acquire_and_get_token(manager.hold(name, **LONG_OPTIONS))
