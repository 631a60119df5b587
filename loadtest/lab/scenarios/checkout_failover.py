"""The checkout, with a lost lock

The shop's lock server fails over to a replica that lacks the lock, so two batches hold it concurrently. The
stock version is stored in the database and not in Redis, so only the first commit succeeds.
"""

from dataclasses import replace

from loadtest.lab.replication import run_replicated_redis
from loadtest.lab.scenario import Counts, Labels, Scenario, ScenarioRun, run_lab_shop
from loadtest.lab.scenarios.fenced import EXACT_BY_REJECTION
from loadtest.lab.trace import Barrier


def fail_over_lock_server(run: ScenarioRun) -> Counts:
    # The checkout reads its lock URL from the settings, so this scenario needs web servers of its own.
    with run_replicated_redis() as pair, run_lab_shop(SECKILL_LOCK_URL=pair.master.url) as shop:
        pair.cut_replication()
        run.crowd = replace(run.crowd, urls=shop.wait_for_urls())
        with run.start_load(pair.master.url):
            holder = run.wait_for_event("blocks #1")
            run.record_event("kills the master")
            pair.promote_replica()
            run.wait_for_write_attempt(holder)
    return run.collect_counts()


scenario = Scenario(
    __doc__,
    None,
    EXACT_BY_REJECTION,
    fail_over_lock_server,
    barriers=[Barrier("reads #1", until="writes #1")],
    labels=Labels("Batch"),
)
