"""Two locks, acquired in either order

Each request is now a bank transfer, which locks the payer's account and then the payee's. Two transfers in
opposite directions each hold the lock that the other needs, and wait until they time out.
"""

from loadtest.lab.bank import BANK_LABELS, count_transfers, create_accounts, get_account_ids, move_money
from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import Counts, Expectation, Scenario, ScenarioRun
from loadtest.lab.trace import Barrier
from locks import LockTimeout
from orders.outcomes import Outcome


def transfer_money(purchase: Purchase) -> Outcome:
    payer, payee = get_account_ids(purchase)
    with purchase.locks.hold(f"account:{payer}", wait=1):
        purchase.record_event("locks account", payer)
        try:
            with purchase.locks.hold(f"account:{payee}", wait=1):
                return move_money(purchase, payer, payee)
        except LockTimeout:
            purchase.record_event("times out on account", payee)
            raise


def has_deadlock(counts: Counts) -> bool:
    return counts.unsold > 0 and any(event.kind == "times out on account" for event in counts.events)


def run_without_auditor(run: ScenarioRun) -> Counts:
    return count_transfers(run.send_load(passes=create_accounts(run), retry_for=0))


scenario = Scenario(
    __doc__,
    transfer_money,
    Expectation("deadlocks", has_deadlock),
    run_without_auditor,
    barriers=[Barrier("locks account #1", until="locks account #2")],
    highlighted_events=["times out on account"],
    labels=BANK_LABELS,
    min_units=2,
)
