"""Two bank accounts for the transfer scenarios, in a table that exists only in the lab's database."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from django.db import connection, models
from django.db.models import F, Sum
from django.utils.translation import gettext_noop

from loadtest.lab.purchase import Purchase
from loadtest.lab.scenario import Counts, Labels, ScenarioRun
from orders.outcomes import Receipt

TOTAL_BALANCE = 2000
BANK_LABELS = Labels("Transfer", "transfers", "made", "not made")


class Account(models.Model):
    balance = models.IntegerField()
    transfers_made = models.IntegerField(default=0)

    objects: ClassVar[models.Manager["Account"]] = models.Manager()

    class Meta:
        managed = False

    def __str__(self) -> str:
        return f"account {self.pk}"


def create_accounts(run: ScenarioRun) -> dict[str, Sequence[str]]:
    """Reset both balances. Return one pass per unit, since each buyer requests one transfer."""
    if Account._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            editor.create_model(Account)
    for number in (1, 2):
        Account(pk=number, balance=TOTAL_BALANCE // 2).save()
    return {sale: passes[: run.size.units] for sale, passes in run.crowd.passes.items()}


def get_account_ids(purchase: Purchase) -> tuple[int, int]:
    """Return the payer's and the payee's id. The direction alternates with the buyer id."""
    return (1, 2) if purchase.attempt.buyer_id % 2 else (2, 1)


def move_money(purchase: Purchase, payer: int, payee: int) -> Receipt:
    """Use two separate commits, so that only the locks keep the total consistent."""
    payer_row, payee_row = Account.objects.get(pk=payer), Account.objects.get(pk=payee)
    Account.objects.filter(pk=payer).update(
        balance=payer_row.balance - 1, transfers_made=F("transfers_made") + 1
    )
    purchase.record_event("debits account", payer)
    purchase.simulate_work()
    Account.objects.filter(pk=payee).update(balance=payee_row.balance + 1)
    purchase.record_event("credits account", payee)
    return purchase.build_receipt()


def get_total_balance() -> int:
    return sum(account.balance for account in Account.objects.all())


def count_transfers(counts: Counts) -> Counts:
    """Report the requested transfers as `units`, and the completed transfers as `sold`."""
    made, total = Account.objects.aggregate(made=Sum("transfers_made"))["made"], get_total_balance()
    return replace(
        counts,
        sold=made,
        available=counts.units - made,
        lost=max(0, len(counts.log.confirmed_orders) - made),
        violations=[] if total == TOTAL_BALANCE else [f"The accounts add up to {total}, not {TOTAL_BALANCE}"],
        orders_per_second=counts.log.orders_per_second,
        extra={gettext_noop("in the two accounts"): total},
    )
