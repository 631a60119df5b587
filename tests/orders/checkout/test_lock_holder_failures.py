"""A real process is suspended or killed while it holds the product lock."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from inventory.models import Stock
from locks.django.manager import shared_manager
from seckill.ops.processes import run_process
from tests.purchase_helpers import buy_with_retries

HOLDER_COMMAND = [sys.executable, Path(__file__).with_name("faulty_holder.py")]


@contextmanager
def suspend_holder(sale, buyer, *options):
    """Suspend a process between its decision and its commit. Yield a function that resumes it."""
    with run_process(
        [*HOLDER_COMMAND, sale.pk, buyer.pk, "key-2", "pause", *options], stdout=subprocess.PIPE
    ) as process:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])

        def resume_holder():
            process.send_signal(signal.SIGCONT)
            return process.communicate()[0].decode().strip()

        yield resume_holder


def test_paused_holder_cannot_sell_last_unit_twice(http, make_sale, make_buyer):
    sale, winner = make_sale(units=1), make_buyer()
    with suspend_holder(sale, make_buyer()) as resume_holder:
        assert buy_with_retries(http, sale, winner).status_code == 201
        assert resume_holder() == "sold_out"
    assert [order.buyer for order in sale.orders.all()] == [winner]


@pytest.mark.parametrize(
    ("options", "expected_outcome", "orders"),
    [((), "limit_reached", 1), (["unfenced"], "ordered", 2)],
    ids=["fenced", "control"],
)
def test_version_check_keeps_paused_holder_within_limit(
    http, make_sale, make_buyer, options, expected_outcome, orders
):
    sale, buyer = make_sale(units=5, limit_per_buyer=1), make_buyer()
    with suspend_holder(sale, buyer, *options) as resume_holder:
        assert buy_with_retries(http, sale, buyer).status_code == 201
        assert resume_holder() == expected_outcome
    assert sale.orders.count() == orders


def test_paused_holder_does_not_release_successors_lock(make_sale, make_buyer):
    sale = make_sale(units=1)
    with (
        suspend_holder(sale, make_buyer()) as resume_holder,
        shared_manager().hold(f"product:{sale.product_id}") as held,
    ):
        assert (
            resume_holder() == "ordered"
        )  # The version is unchanged, so it commits although its lease expired.
        assert held.is_held()


def test_kill_between_stock_update_and_order_insert_loses_no_unit(http, make_sale, make_buyer):
    sale = make_sale(units=1)
    process = subprocess.run(
        [*HOLDER_COMMAND, str(sale.pk), str(make_buyer().pk), "key", "kill"], check=False
    )
    assert process.returncode == -signal.SIGKILL
    assert (Stock.objects.get(sale=sale).available, sale.orders.count()) == (1, 0)
    assert buy_with_retries(http, sale, make_buyer()).status_code == 201
