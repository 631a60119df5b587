"""The shop's own checkout

The holder of the product lock processes every request queued in its process, in one version-checked commit.
The lock and the disk write cost once per batch instead of once per buyer, and no order is confirmed before
the commit.
"""

from dataclasses import replace

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from inventory.models import LedgerReason
from loadtest.lab.scenario import EXACT, ONE_PRODUCT_CHART, Counts, Scenario, ScenarioRun
from loadtest.lab.trace import Event


def run_and_trace_batches(run: ScenarioRun) -> Counts:
    """The checkout records no events, so derive the timeline from its orders and ledger entries."""
    counts, sale = run.send_load(), run.sales[0]
    reads = sale.orders.order_by("placed_at").values_list("placed_at", flat=True).distinct()
    commits = sale.ledger.filter(reason=LedgerReason.ORDERED).order_by("id")
    events, available = [], counts.units
    for number, (read_at, entry) in enumerate(zip(reads, commits, strict=True), 1):
        lane = _("Batch {number}: {units} sold").format(number=number, units=-entry.change)
        events.append(Event(lane, "reads", available, at=read_at.timestamp()))
        available += entry.change
        events.append(Event(lane, "writes", available, at=entry.at.timestamp()))
    return replace(counts, events=events, extra={gettext_noop("commits"): len(commits)})


scenario = Scenario(__doc__, None, EXACT, run_and_trace_batches, chart=ONE_PRODUCT_CHART)
