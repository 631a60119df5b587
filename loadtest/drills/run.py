"""Runs one drill: opens a sale, injects the faults under load, sells out, and checks the invariants."""

import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from django.test import override_settings

from inventory.models import Sale, Stock
from inventory.stock import restock
from loadtest.crowd import Crowd
from loadtest.drills import checks
from loadtest.drills.catalogue import Drill, Fault
from loadtest.drills.constants import BUYERS_PER_SECOND
from loadtest.drills.context import DrillContext, DrillResult, create_sale_with_buyers
from loadtest.drills.deployment import Deployment
from loadtest.harness.responses import ResponseLog
from loadtest.harness.shop import ManagedService, Shop
from loadtest.harness.violations import find_violations
from locks import LockError
from orders.models import OutboxEmail, Payment, PaymentState
from seckill.ops.processes import LaunchError, wait_until

LOCUSTFILE = Path(__file__).with_name("paying.py")
CONNECTION_COUNT = 50
PAY_WITHIN_SECONDS = 4
FINAL_UNITS = 100
SELL_OUT_TIMEOUT_SECONDS = 90
MAX_PROBLEMS = 20


def run_drill(name: str, drill: Drill, postgresql: ManagedService) -> DrillResult:
    started_at = time.monotonic()
    result = DrillResult(drill=name, faults=[str(fault.__doc__) for fault in drill.faults])
    units = drill.max_seconds * BUYERS_PER_SECOND
    sale, passes = create_sale_with_buyers(
        units, units + 1000, pay_within_seconds=PAY_WITHIN_SECONDS, requires_delivery=False
    )
    # Test buyers can only be created for a rehearsal, but only a real sale sends mail.
    Sale.objects.filter(pk=sale.pk).update(rehearsal=False)
    with Shop() as shop:
        deployment = Deployment(shop, postgresql, drill.topology)
        urls = [deployment.nginx.url]
        crowd = Crowd(urls, {sale.slug: passes}, CONNECTION_COUNT, double_click=0.2, locustfile=LOCUSTFILE)
        try:
            with crowd.run_in_background() as load:
                context = DrillContext(deployment, sale, load, result)
                context.wait_for_orders(BUYERS_PER_SECOND, since=0)
                first_email = OutboxEmail.objects.filter(order=sale.orders.earliest("pk"))
                wait_until(lambda: not first_email.exists(), "the worker to send its first e-mail")
                for fault in drill.faults:
                    inject_fault(context, fault)
                log = sell_remaining_units(context)
        except (LaunchError, LockError) as error:
            result.problems.append(str(error))
        else:
            record_results(context, log)
    del result.problems[MAX_PROBLEMS:]
    result.passed, result.seconds = not result.problems, round(time.monotonic() - started_at, 1)
    return result


def inject_fault(context: DrillContext, fault: Fault) -> None:
    started_at, result = time.time(), context.result
    with contextmanager(fault)(context):
        ended_at = time.time()
        context.wait_for_orders(BUYERS_PER_SECOND, since=ended_at)
    context.wait_for_orders(BUYERS_PER_SECOND, since=time.time())
    log, now = context.load.read_log(), time.time()
    stopped_seconds = round(checks.compute_max_gap_seconds(log, started_at, now), 2)
    recovery_seconds = round(checks.compute_max_gap_seconds(log, ended_at, now), 2)
    result.stopped_seconds = max(stopped_seconds, result.stopped_seconds or 0)
    result.recovery_seconds = max(recovery_seconds, result.recovery_seconds or 0)
    if recovery_seconds > checks.MAX_RECOVERY_SECONDS:
        result.problems.append(f"No order for {recovery_seconds} s after this fault: {fault.__doc__}")


def sell_remaining_units(context: DrillContext) -> ResponseLog:
    """Reduce the stock to FINAL_UNITS, release all remaining buyers at once, and return the responses."""
    sale = context.sale
    with override_settings(SECKILL_LOCK_URL=context.deployment.lock_url):
        restock(sale, FINAL_UNITS - Stock.objects.get(sale=sale).available, note="The drill is ending")
    context.load.process.send_signal(signal.SIGUSR1)
    # On a slow machine, PAY_WITHIN_SECONDS would expire every order of the burst. Extend it only now,
    # when all buyers pay: an earlier unpaid order would hold its unit until the drill times out.
    Sale.objects.filter(pk=sale.pk).update(pay_within_seconds=600)
    log = context.load.wait_for_completion(SELL_OUT_TIMEOUT_SECONDS)
    # A refund that a crash interrupted is retried within 60 s. `record_results` reports any that remain.
    with suppress(LaunchError):
        wait_until(lambda: not any(checks.find_unrefunded_payments(sale, log)), "refunds", timeout_seconds=75)
    return log


def record_results(context: DrillContext, log: ResponseLog) -> None:
    sale, result, responses = context.sale, context.result, list(log.responses)
    result.problems += [*checks.find_invariant_violations(sale, log), *checks.find_unsold_units(sale)]
    result.problems += find_violations([sale], log)
    for flooded_sale, flood_log in context.flood_logs.items():
        result.problems += checks.find_invariant_violations(flooded_sale, flood_log)
        result.problems += find_violations([flooded_sale], flood_log)
        responses += flood_log.responses
    result.statuses = dict(sorted(Counter(response.status for response in responses).items()))
    result.slowest_answer_seconds = round(max(response.seconds for response in responses), 2)
    result.units, result.orders = Stock.objects.get(sale=sale).units, sale.orders.count()
    result.refunds = Payment.objects.filter(order__sale=sale, state=PaymentState.REFUNDED).count()
