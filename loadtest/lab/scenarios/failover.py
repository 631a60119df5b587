"""The lock was not replicated

Redis replicates asynchronously, so a master can fail with a lock that no replica has. The promoted replica
grants the same lock again while the first holder is still in the critical section.
"""

from loadtest.lab.purchase import LOCK_TIMEOUT_SECONDS, Purchase
from loadtest.lab.replication import run_replicated_redis
from loadtest.lab.scenario import OVERSELLS, Counts, Scenario, ScenarioRun
from loadtest.lab.scenarios.no_lock import sell_unit
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def buy_unit(purchase: Purchase) -> Outcome:
    with purchase.locks.hold(purchase.lock_name, wait=LOCK_TIMEOUT_SECONDS):
        return sell_unit(purchase)


def promote_stale_replica(run: ScenarioRun) -> Counts:
    with run_replicated_redis() as pair:
        pair.cut_replication()
        with run.start_load(pair.master.url):
            run.wait_for_event("blocks #1")
            run.record_event("kills the master")
            pair.promote_replica()
    return run.collect_counts()


scenario = Scenario(
    __doc__, buy_unit, OVERSELLS, promote_stale_replica, [Barrier("reads #1", until="reads #2")]
)
