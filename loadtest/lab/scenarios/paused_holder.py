"""The whole process pauses

A suspended machine or a long garbage collection stops the watchdog along with the holder; here SIGSTOP does.
The holder resumes after its lease has expired, writes a value computed from its stale read, and only then
gets `LockLost`.
"""

import signal

from loadtest.lab.scenario import OVERSELLS, Counts, Scenario, ScenarioRun
from loadtest.lab.scenarios.watchdog import buy_unit
from loadtest.lab.trace import Barrier


def pause_holder(run: ScenarioRun) -> Counts:
    with run.start_load():
        holder = run.wait_for_event("blocks #1")
        run.signal_server(holder, signal.SIGSTOP)
        try:
            run.record_event("stops the server")
            run.wait_for_event("writes #1")
            run.record_event("resumes the server")
        finally:
            run.signal_server(holder, signal.SIGCONT)
        run.wait_for_write_attempt(holder)
    return run.collect_counts()


scenario = Scenario(
    __doc__, buy_unit, OVERSELLS, pause_holder, [Barrier("reads #1", until="resumes the server #1")]
)
