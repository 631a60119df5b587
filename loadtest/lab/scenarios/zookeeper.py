"""The same sale on ZooKeeper

With a `zookeeper://` URL the lock is a queue of ephemeral nodes, which are deleted when their owner's session
ends. An ensemble reaches consensus on each acquisition, so a failover loses none; the lab runs one server.
"""

from loadtest.harness import lock_servers
from loadtest.lab.purchase import get_lock_manager
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Counts, Scenario, ScenarioRun
from loadtest.lab.scenarios.failover import buy_unit


def run_on_zookeeper(run: ScenarioRun) -> Counts:
    with lock_servers.run_zookeeper() as group:
        get_lock_manager(group.url)  # Raises LockUnsupported if the client library is missing.
        return run.send_load(group.url)


scenario = Scenario(__doc__, buy_unit, EXACT, run_on_zookeeper, chart=ONE_PRODUCT_CHART)
