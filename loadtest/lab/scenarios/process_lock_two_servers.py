"""The same mutex, on two servers

The shop adds a second server, and the code does not change. Each process has its own mutex, so one buyer is
in the critical section on each.
"""

from loadtest.lab.scenario import OVERSELLS, Scenario
from loadtest.lab.scenarios.process_lock import buy_unit
from loadtest.lab.trace import Barrier

scenario = Scenario(__doc__, buy_unit, OVERSELLS, barriers=[Barrier("reads #1", until="reads #2")])
