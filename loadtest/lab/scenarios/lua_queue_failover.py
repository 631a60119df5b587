"""The queue is lost with the master

The worker has a backlog when Redis fails over to a replica that lacks the last writes. The counter reverts
and those units sell again, so the database looks exact while some confirmed orders do not exist.
"""

from dataclasses import replace

from django.utils.translation import gettext_noop

from loadtest.lab.order_queue import run_worker
from loadtest.lab.replication import run_replicated_redis
from loadtest.lab.scenario import Counts, Expectation, Scenario, ScenarioRun
from loadtest.lab.scenarios.lua_queue import buy_unit
from loadtest.lab.trace import Barrier, Event, get_redis


def fail_over_with_backlog(run: ScenarioRun) -> Counts:
    with run_replicated_redis() as pair:
        get_redis(pair.master.url).set("units", run.size.units)
        pair.cut_replication()
        with run.start_load(pair.master.url, at_once=1):  # The loss needs no concurrency.
            run.wait_for_event("blocks #1")
            pair.promote_replica()
            run.record_event("fails over")
        with run_worker(run, pair.master.url):  # It starts after the first queue is lost.
            pass
    counts = run.collect_counts()
    stored = set(run.sales[0].orders.values_list("buyer", flat=True))
    lost = [
        Event(event.lane, gettext_noop("is never stored"), buyer=event.buyer)
        for event in counts.events
        if event.buyer and event.buyer not in stored
    ]
    return replace(
        counts,
        events=counts.events + lost,
        extra={gettext_noop("promised"): len(counts.log.confirmed_orders)},
    )


scenario = Scenario(
    __doc__,
    buy_unit,
    Expectation("loses orders", lambda counts: counts.lost > 0),
    fail_over_with_backlog,
    barriers=[Barrier("is confirmed, leaving #3", until="fails over #1")],
    highlighted_events=["is never stored"],
    min_units=3,
)
