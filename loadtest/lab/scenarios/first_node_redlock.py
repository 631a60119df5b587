"""One node's vote counts as the lock

To survive the loss of one Redis, this lock tries five independent nodes and proceeds as soon as one accepts.
The second buyer, rejected by the first node, therefore acquires the same lock on the next.
"""

from loadtest.harness import lock_servers
from loadtest.lab.purchase import Purchase, retry_acquire
from loadtest.lab.scenario import OVERSELLS, Counts, Scenario, ScenarioRun
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.scenarios.redis_lock import RELEASE_SCRIPT
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    nodes, name, token = purchase.nodes, purchase.lock_name, purchase.token
    retry_acquire(lambda: any(node.set(name, token, nx=True, ex=10) for node in nodes))
    try:
        return sell_unit(purchase)
    finally:
        for node in nodes:
            node.eval(RELEASE_SCRIPT, 1, name, token)


def run_on_five_nodes(run: ScenarioRun) -> Counts:
    with lock_servers.run_redlock(5) as group:
        return run.send_load(*(node.url for node in group.nodes))


scenario = Scenario(
    __doc__,
    buy_unit,
    OVERSELLS,
    run_on_five_nodes,
    [Barrier("reads #1", until="reads #2")],
    baseline="redis-lock",
)
