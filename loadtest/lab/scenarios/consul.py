"""The same sale on Consul

With a `consul://` URL the lock is a key held by a session, and waiters watch that key over HTTP. Consul
reaches consensus on each acquisition before it responds; the lab runs a single in-memory agent.
"""

from loadtest.harness import lock_servers
from loadtest.lab.purchase import get_lock_manager
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Counts, Scenario, ScenarioRun
from loadtest.lab.scenarios.redlock import buy_unit


def run_on_consul(run: ScenarioRun) -> Counts:
    with lock_servers.run_consul() as group:
        get_lock_manager(group.url)  # Raises LockUnsupported if the client library is missing.
        return run.send_load(group.url)


scenario = Scenario(__doc__, buy_unit, EXACT, run_on_consul, chart=ONE_PRODUCT_CHART)
