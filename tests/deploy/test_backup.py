"""Back up one temporary shop and restore into another, through the command line."""

from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from redis import Redis

from loadtest.crowd import Crowd
from loadtest.harness.environment import create_temporary_environment
from loadtest.harness.servers import run_web_server
from seckill.ops.processes import wait_until
from tests.deploy.commands import run_seckill

pytestmark = pytest.mark.full

SALES = """slug,sku,name,price,units,opens_at,closes_at,rehearsal
kettle,k-1,水壶,29.00,5000,2020-01-01T00:00Z,2100-01-01T00:00Z,true
upcoming,k-2,Lamp,29.00,5,2099-01-01T00:00Z,2100-01-01T00:00Z,true
closed,k-3,Mug,29.00,5,2020-01-01T00:00Z,2021-01-01T00:00Z,true
"""
INTERRUPTED_RESTORE = """
from unittest.mock import patch
from pathlib import Path
from seckill.ops import backups
with patch.object(backups, "finish_pending_restore"):
    backups.restore_backup(Path({directory!r}))
"""
SIGN_IN = """
from django.test import Client
client = Client()
client.force_login(User.objects.create_user("buyer"))
print(client.session.session_key)
"""
ADD_EMAIL_ADDRESS = "print(EmailAddress.objects.create(user=User.objects.get(username='buyer')).pk)"
IS_SIGNED_IN = """
from django.contrib.sessions.backends.cached_db import SessionStore
print("_auth_user_id" in SessionStore({session_key!r}))
"""


@pytest.fixture(params=[False, True], ids=["sqlite", "postgresql"])
def shops(request):
    """The environments of a migrated shop and of an empty one."""
    with (
        create_temporary_environment(postgresql=request.param) as old,
        create_temporary_environment(postgresql=request.param) as new,
    ):
        run_seckill(old, "migrate")
        yield old, new


def post_order(web, signed_pass):
    headers = {"Authorization": f"Bearer {signed_pass}", "Idempotency-Key": "key"}
    return httpx.post(f"{web.url}/api/sales/kettle/orders", headers=headers, trust_env=False, timeout=30)


def run_script(environment, script):
    return run_seckill(environment, "shell", "-v", "0", "-c", script).strip()


def test_restore_of_mid_sale_backup_keeps_orders_pauses_sales_and_revokes_passes(shops, tmp_path):
    old, new = shops
    (tmp_path / "sales.csv").write_text(SALES)
    run_seckill(old, "import_sales", tmp_path / "sales.csv")
    Path(old["SECKILL_DATA_DIR"], "media").mkdir(exist_ok=True)
    Path(old["SECKILL_DATA_DIR"], "media/kettle.png").write_bytes(b"picture")
    old_pass, *passes = run_seckill(old, "passes", "kettle", "--buyers", "4000").split()
    with (
        run_web_server(old) as web,
        Crowd([web.url], {"kettle": passes}, at_once=5, rate=100).run_in_background() as run,
    ):
        run.wait_until(lambda record: len(record.confirmed_orders) >= 20, "20 orders")
        confirmed = run.read_log().confirmed_orders
        run_seckill(old, "backup", tmp_path / "backup")
        assert len(run.read_log().confirmed_orders) > len(confirmed)
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0

    without_redis = new | {"REDIS_URL": f"unix://{tmp_path}/absent.sock"}
    output = run_seckill(without_redis, "restore", tmp_path / "backup")

    assert "Paused every sale that has not closed: kettle, upcoming\n" in output
    new_pass = run_seckill(new, "passes", "kettle", "--buyers", "1").strip()
    with run_web_server(new) as web:
        assert post_order(web, new_pass).json()["code"] == "paused"
        run_seckill(new, "resume", "kettle")
        wait_until(lambda: post_order(web, new_pass).status_code == 201, "an order")
        assert post_order(web, old_pass).status_code == 401
    run_seckill(new, "audit")
    orders = run_seckill(new, "export_orders", "kettle")
    assert all(number in orders for number in confirmed)
    assert Path(new["SECKILL_DATA_DIR"], "media/kettle.png").read_bytes() == b"picture"


def test_prepare_completes_interrupted_restore_and_clears_sessions_and_counters(shops, tmp_path):
    old, new = shops
    new["REDIS_URL"] = old["REDIS_URL"]
    (tmp_path / "sales.csv").write_text(SALES)
    run_seckill(old, "import_sales", tmp_path / "sales.csv")
    is_signed_in = IS_SIGNED_IN.format(session_key=run_script(old, SIGN_IN))
    run_seckill(old, "backup", tmp_path / "backup")
    run_script(new, INTERRUPTED_RESTORE.format(directory=str(tmp_path / "backup")))
    assert run_script(new, is_signed_in) == "True"
    with Redis.from_url(new["REDIS_URL"]) as redis:
        redis.mset({"tally:1:total": 1, "unrelated": 1})

        assert "kettle, upcoming" in run_seckill(new, "prepare")

        assert (redis.exists("tally:1:total"), redis.exists("unrelated")) == (0, 1)
    assert run_script(new, is_signed_in) == "False"
    assert run_script(new, ADD_EMAIL_ADDRESS) != run_script(old, ADD_EMAIL_ADDRESS)
    assert "Paused" not in run_seckill(new, "prepare")


def test_existing_target_or_damaged_backup_is_rejected(shops, tmp_path):
    (old, new), backup = shops, tmp_path / "backup"
    assert "is empty" in run_seckill(new, "backup", backup, expect_failure=True)
    run_seckill(old, "backup", backup)
    assert "exists already" in run_seckill(old, "backup", backup, expect_failure=True)
    assert "not empty" in run_seckill(old, "restore", backup, expect_failure=True)
    assert "not a backup" in run_seckill(new, "restore", tmp_path, expect_failure=True)

    [database] = backup.glob("shop.*")
    content = database.read_bytes()
    database.write_bytes(content[:-2000])
    assert "damaged" in run_seckill(new, "restore", backup, expect_failure=True)
    database.write_bytes(content)
    run_seckill(new, "restore", backup)


def test_backup_connects_to_server_named_in_url_query(tmp_path):
    with create_temporary_environment(postgresql=True) as shop:
        url = urlsplit(shop["DATABASE_URL"])
        query = f"host={url.hostname}&port={url.port}&user={url.username}&password={url.password}"
        shop |= {
            "DATABASE_URL": f"postgres:///postgres?{query}",
            "PGHOST": str(tmp_path),
        }  # No server listens there.
        run_seckill(shop, "migrate")
        run_seckill(shop, "backup", tmp_path / "backup")
    assert b"orders_order" in (tmp_path / "backup/shop.pgdump").read_bytes()
