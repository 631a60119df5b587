"""Deleting another holder's lock

This holder writes within its lease but releases late. Its lease has expired by then, so its DEL removes the
next holder's lock, and a third buyer enters the critical section beside the second.
"""

from loadtest.lab.purchase import LEASE_SECONDS
from loadtest.lab.scenario import OVERSELLS, Scenario
from loadtest.lab.scenarios.short_lease import buy_unit
from loadtest.lab.trace import Barrier

scenario = Scenario(
    __doc__,
    buy_unit,
    OVERSELLS,
    barriers=[
        Barrier("writes #1", until="reads #2"),
        # The timeout is shorter than the lease, so only the DEL can admit the third buyer.
        Barrier("reads #2", until="reads #3", timeout_seconds=0.8 * LEASE_SECONDS),
    ],
    highlighted_events=["deletes the lock #1"],
    min_units=2,
)
