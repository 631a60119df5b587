import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command

from inventory.models import Product, Sale
from loadtest import rehearse
from loadtest.harness.environment import create_temporary_environment
from loadtest.harness.locust_process import LocustRun
from loadtest.harness.servers import run_web_server
from orders.models import Order, Payment
from orders.rehearsal import copy_for_rehearsal
from seckill.ops.processes import find_free_port, run_process, wait_until

SECKILL = [sys.executable, "manage.py"]


@contextmanager
def run_shop():
    """Run `seckill up` with its demo sales. Yield its URL, and a function that runs a command against it."""
    with create_temporary_environment() as environment:
        port = find_free_port()
        with run_process([*SECKILL, "up", "--port", port, "--workers", 2], env=environment) as up:
            address = Path(environment["SECKILL_DATA_DIR"], "address")
            wait_until(address.exists, "the shop", timeout_seconds=120, process=up)
            yield (
                f"http://127.0.0.1:{port}",
                lambda *arguments: subprocess.check_output(
                    [*SECKILL, *arguments], env=environment, text=True
                ),
            )


def run_failing_rehearsal(*arguments):
    """Use a subprocess, because the command installs signal handlers."""
    result = subprocess.run([*SECKILL, "rehearse", *arguments], capture_output=True, text=True)
    assert result.returncode == 1
    return result.stderr


def is_copy_deleted():
    return [model.objects.count() for model in (Product, Sale, Order, User)] == [1, 1, 0, 0]


@pytest.mark.full
def test_rehearsal_finds_running_shop_and_leaves_its_data_unchanged(make_sale):
    with run_shop() as (url, run_command):
        before = run_command("dumpdata", "inventory", "orders.order", "auth.user")
        report = run_command("rehearse", "headphones")
        for expected in (
            "20 confirmed, 14 paid, 6 expired",
            "dropped",
            "sold_out",
            "orders/s",
            "p99",
            "Passed",
        ):
            assert expected in report
        assert run_command("dumpdata", "inventory", "orders.order", "auth.user") == before
        # That shop uses a different database from this process, so it must receive no load.
        assert "does not offer the copy" in run_failing_rehearsal(make_sale().slug, "--url", url)
        assert is_copy_deleted()


@pytest.mark.full
def test_rehearsal_reports_lost_order_and_missing_worker(web, make_sale, monkeypatch):
    copy, wait_for_completion = copy_for_rehearsal(make_sale(), units=10), LocustRun.wait_for_completion

    def wait_and_delete_order(locust_run, timeout_seconds):
        log = wait_for_completion(locust_run, timeout_seconds)
        Order.objects.first().delete()
        return log

    monkeypatch.setattr(LocustRun, "wait_for_completion", wait_and_delete_order)
    monkeypatch.setattr(rehearse, "EXPIRY_TIMEOUT_SECONDS", 0)
    problems = "\n".join(rehearse.run_rehearsal(copy, web.url, buyer_count=20, connection_count=10).problems)
    for expected in ("which is not stored", "9 orders were stored", "did not expire", "the orders leave 1"):
        assert expected in problems


@pytest.mark.full
def test_rehearsal_fails_if_shop_has_different_secret_key(make_sale):
    sale = make_sale()
    environment = os.environ | {"SECKILL_SECRET_KEY": "another" * 10}
    with run_web_server(environment) as server:
        assert "SECKILL_SECRET_KEY" in run_failing_rehearsal(sale.slug, "--url", server.url, "--buyers", "5")
    assert is_copy_deleted()


@pytest.mark.full
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_rehearsal_deletes_its_copy(web, make_sale, stop):
    arguments = ["rehearse", make_sale(1000).slug, "--url", web.url, "--at-once", 2]
    with run_process([*SECKILL, *arguments]) as command:
        wait_until(Order.objects.exists, "the first order", process=command)
        command.send_signal(stop)
        assert command.wait(120) == 130
    assert is_copy_deleted()


def test_rehearsal_rejects_missing_or_malformed_url(make_sale):
    sale = make_sale()
    with pytest.raises(CommandError, match="No shop is running"):
        call_command("rehearse", sale.slug)
    with pytest.raises(CommandError, match="must look like"):
        call_command("rehearse", sale.slug, "--url", "127.0.0.1")
    assert is_copy_deleted()


@pytest.mark.full
@pytest.mark.parametrize("buyer_count", [5, 13])
def test_rehearsal_of_free_sale_buys_variants_in_proportion(web, make_sale, buyer_count):
    copy = copy_for_rehearsal(make_sale({"S": 1, "M": 0, "L": 9, "加大": 2}, price=0), units=12)
    result = rehearse.run_rehearsal(copy, web.url, buyer_count=buyer_count, connection_count=5)
    assert (result.problems, result.paid_count) == ([], min(buyer_count, 12))
    assert not Payment.objects.exists()
