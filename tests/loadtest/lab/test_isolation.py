"""The unsafe strategies cannot be reached in the shop."""

import os
import subprocess
import sys

import httpx
import pytest

from loadtest.lab.purchase import Plan
from loadtest.lab.scenario import run_lab_shop
from loadtest.lab.trace import Trace
from orders.rehearsal import create_test_passes

pytestmark = pytest.mark.full


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ)


def test_plan_applies_only_on_lab_servers(web, make_sale):
    sale = make_sale(rehearsal=True)
    Plan("loadtest.lab.scenarios.no_lock.sell_unit", "isolation", [], 0).publish(sale)

    def did_run_strategy(url):
        headers = {"Authorization": f"Bearer {create_test_passes(sale, 1)[0]}", "Idempotency-Key": "key"}
        response = httpx.post(f"{url}/api/sales/{sale}/orders", headers=headers, timeout=30, trust_env=False)
        assert response.status_code == 201
        return bool(Trace("isolation").read_events())

    assert not did_run_strategy(web.url)
    with run_lab_shop() as shop:
        assert did_run_strategy(shop.wait_for_urls()[0])


def test_shop_processes_import_no_lab_module():
    loaded = run_python(
        "import sys, seckill.asgi, seckill.tasks.celery;"
        "seckill.tasks.celery.app.loader.import_default_modules();"
        "print(*sys.modules)"
    ).stdout.split()
    assert {"orders.checkout.purchase", "orders.tasks"} <= {*loaded}
    assert [name for name in loaded if name.startswith("loadtest.lab")] == []


def test_lab_entry_point_rejects_shop_settings():
    assert "Only `seckill lab` may serve them" in run_python("import loadtest.lab.asgi").stderr
