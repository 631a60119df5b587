import csv
import json
import shutil
import stat
from pathlib import Path

import httpx
import pytest

from loadtest.harness.environment import create_temporary_environment
from loadtest.harness.servers import run_web_server
from tests.deploy.commands import run_seckill
from tests.deploy.write_release import BUYERS, PASSWORD, RELEASES

PRINT_SECRET_KEY = "from django.conf import settings; print(settings.SECRET_KEY)"
PASSES = f"""
from django.contrib.auth import authenticate
from orders.admission.passes import issue_pass
for name in ("paid", "cancelled"):
    print(issue_pass(Sale.objects.get().pk, authenticate(username=name, password={PASSWORD!r}).pk))
"""


def get_values(rows, model, field):
    return [row["fields"][field] for row in rows if row["model"] == model]


def test_release_backups_exist_for_both_databases():
    assert {each.name for each in RELEASES.glob("0.1.0/*/shop.*")} == {"shop.sqlite3", "shop.pgdump"}


@pytest.mark.full
@pytest.mark.parametrize(
    "backup", sorted(RELEASES.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_backup_of_earlier_release_restores_passes_audit_and_sells(backup):
    with create_temporary_environment(postgresql=backup.name == "postgresql") as shop:
        run_seckill(shop | {"SECKILL_CURRENCY": "JPY"}, "restore", backup)  # The orders are in USD.
        run_seckill(shop, "resume", "kettle")

        rows = json.loads(run_seckill(shop, "dumpdata"))  # Reads every column of every model.
        assert get_values(rows, "orders.delivery", "name") == ["王小明"]
        assert get_values(rows, "orders.order", "sku") == ["k-1"] * len(BUYERS)
        assert get_values(rows, "inventory.sale", "currency") == ["USD"]
        orders = csv.DictReader(run_seckill(shop, "export_orders", "kettle").lstrip("\ufeff").splitlines())
        assert [order["status"] for order in orders] == BUYERS

        winner, other = run_seckill(shop, "shell", "-v", "0", "-c", PASSES).split()
        with run_web_server(shop) as web, httpx.Client(base_url=web.url, trust_env=False, timeout=30) as http:

            def post_order(signed_pass, key):
                headers = {"Authorization": f"Bearer {signed_pass}", "Idempotency-Key": key}
                return http.post("/api/sales/kettle/orders", headers=headers).json()

            assert post_order(winner, "stored-key")["status"] == "paid"
            assert post_order(winner, "new-key")["code"] == "limit_reached"
            assert post_order(other, "new-key")["status"] == "pending"
        run_seckill(shop, "audit")


@pytest.mark.full
@pytest.mark.parametrize(
    "database", sorted(RELEASES.glob("*/sqlite/shop.sqlite3")), ids=lambda path: path.parts[-3]
)
def test_data_directory_of_earlier_release_upgrades_in_place(database):
    with create_temporary_environment() as shop:
        directory = Path(shop["SECKILL_DATA_DIR"])
        shutil.copyfile(database, directory / "shop.sqlite3")
        (directory / "secret-key").write_text("0123456789" * 6)

        run_seckill(shop, "prepare")

        rows = json.loads(run_seckill(shop, "dumpdata"))
        assert get_values(rows, "orders.order", "status") == BUYERS
        assert get_values(rows, "inventory.stock", "paused") == [False]
        assert "0123456789" * 6 in run_seckill(shop, "shell", "-c", PRINT_SECRET_KEY)
        assert stat.S_IMODE((directory / "shop.sqlite3").stat().st_mode) == 0o600
        run_seckill(shop, "audit")
