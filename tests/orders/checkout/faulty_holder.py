"""Make one purchase with an injected fault. Arguments: SALE BUYER KEY pause|kill [unfenced]."""

import os
import signal
import sys

import django

django.setup()

from inventory import stock  # noqa: E402
from inventory.models import Sale  # noqa: E402
from orders.checkout import commit, purchase  # noqa: E402
from orders.outcomes import PurchaseAttempt, Rejection  # noqa: E402

sale_id, buyer_id, key, fault, *unfenced = sys.argv[1:]
real_commit = purchase.commit_decision


def suspend_then_commit(*arguments):
    purchase.commit_decision = real_commit
    os.kill(os.getpid(), signal.SIGSTOP)
    real_commit(*arguments)


def update_stock_with_fault(*arguments, if_version, **options):
    stock.update_stock(*arguments, if_version=None if unfenced else if_version, **options)
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)


stock.LOCK_LEASE_SECONDS, commit.update_stock = 0.5, update_stock_with_fault
if fault == "pause":
    purchase.commit_decision = suspend_then_commit
attempt = PurchaseAttempt.from_key(int(sale_id), int(buyer_id), key.encode(), 1)
[outcome] = purchase.place_orders(Sale.objects.get(pk=sale_id), [attempt]).outcomes
print(outcome if isinstance(outcome, Rejection) else "ordered")
