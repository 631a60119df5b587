"""Both locks, always in the same order

`hold_all` sorts the names, so no two transfers can wait for each other, and all of them complete. An auditor
continuously sums the accounts under their read locks, and never observes a partial transfer.
"""

import time
from dataclasses import replace

from django.conf import settings
from django.utils.translation import gettext_noop

from loadtest.lab.bank import (
    BANK_LABELS,
    TOTAL_BALANCE,
    count_transfers,
    create_accounts,
    get_account_ids,
    get_total_balance,
    move_money,
)
from loadtest.lab.purchase import LOCK_TIMEOUT_SECONDS, Purchase, get_lock_manager
from loadtest.lab.scenario import EXACT, Counts, Scenario, ScenarioRun
from loadtest.lab.trace import Barrier
from orders.outcomes import Outcome


def transfer_money(purchase: Purchase) -> Outcome:
    payer, payee = get_account_ids(purchase)
    with purchase.locks.hold_all([f"account:{payer}", f"account:{payee}"], wait=LOCK_TIMEOUT_SECONDS):
        return move_money(purchase, payer, payee)


def read_total_under_locks() -> int:
    locks = get_lock_manager(settings.REDIS_URL)
    with (
        locks.read("account:1", wait=LOCK_TIMEOUT_SECONDS),
        locks.read("account:2", wait=LOCK_TIMEOUT_SECONDS),
    ):
        return get_total_balance()


def run_with_auditor(run: ScenarioRun) -> Counts:
    with run.start_load(passes=create_accounts(run)) as locust:
        run.wait_for_event("blocks #1")  # The first transfer has debited but not credited.
        run.record_event("requests read locks", lane="Auditor")
        totals: list[int] = []
        while not totals or locust.process.poll() is None:
            totals.append(read_total_under_locks())
            run.record_event("reads a total of", totals[-1], lane="Auditor")
            time.sleep(0.05)
    counts = count_transfers(run.collect_counts())
    violations = [f"The auditor read a total of {total}" for total in totals if total != TOTAL_BALANCE]
    extra = {gettext_noop("audits"): len(totals), gettext_noop("audits with a wrong total"): len(violations)}
    return replace(counts, violations=counts.violations + violations, extra=counts.extra | extra)


scenario = Scenario(
    __doc__,
    transfer_money,
    EXACT,
    run_with_auditor,
    barriers=[Barrier("debits account #1", until="reads a total of #1", timeout_seconds=0.5)],
    baseline="transfer-unordered",
    labels=BANK_LABELS,
    min_units=2,
)
