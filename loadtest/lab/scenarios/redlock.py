"""A majority of the nodes must agree

With a `redlock://` URL the lock needs three of the five nodes, and any two majorities share a node. One node
is killed while the first buyer holds the lock, and the sale continues on the other four.
"""

import threading

from loadtest.harness import lock_servers
from loadtest.lab.purchase import LEASE_SECONDS, LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Counts, Scenario, ScenarioRun
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier, get_redis
from orders.outcomes import Outcome
from seckill.ops.processes import wait_until

# Redlock has no queue, and concurrent attempts split the votes, so allow one attempt per process.
process_mutex = threading.Lock()


def buy_unit(purchase: Purchase) -> Outcome:
    with (
        process_mutex,
        purchase.locks.hold(purchase.lock_name, lease=LEASE_SECONDS, wait=LOCK_TIMEOUT_SECONDS),
    ):
        return sell_unit(purchase)


def kill_one_node(run: ScenarioRun) -> Counts:
    with lock_servers.run_redlock(5) as group:
        # A node's vote counts only once its uptime exceeds the lease, since a restart may have lost a lock.
        last_node = get_redis(group.nodes[-1].url)
        wait_until(lambda: last_node.info()["uptime_in_seconds"] >= LEASE_SECONDS, "the quarantine to end")
        with run.start_load(f"{group.url}?quarantine={LEASE_SECONDS}"):
            run.wait_for_event("blocks #1")
            group.nodes[0].process.kill()
            run.record_event("kills a node")
    return run.collect_counts()


scenario = Scenario(
    __doc__,
    buy_unit,
    EXACT,
    kill_one_node,
    [Barrier("reads #1", until="kills a node #1")],
    chart=ONE_PRODUCT_CHART,
)
