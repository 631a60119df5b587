import os
import signal
import subprocess
from contextlib import ExitStack
from datetime import timedelta

import httpx
import pytest
from django.conf import settings
from django.utils import timezone

from loadtest.harness.lock_servers import run_sentinel
from loadtest.harness.servers import run_web_server
from locks.clients import create_redis_client
from orders.admission.passes import issue_pass
from orders.models import Order
from seckill.ops.processes import run_process, wait_until
from seckill.ops.services import build_beat_command, build_worker_command

pytestmark = pytest.mark.full


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "suspended"])
def test_cache_sessions_broker_and_locks_survive_a_sentinel_failover(
    fault, client, make_sale, make_buyer, make_order, tmp_path
):
    sale, staff = make_sale(), make_buyer(is_staff=True)
    client.force_login(staff)
    cookies = {settings.SESSION_COOKIE_NAME: client.session.session_key}
    headers = {"Authorization": f"Bearer {issue_pass(sale.pk, staff.pk)}", "Idempotency-Key": "key"}

    def wait_for_expiry(order):
        Order.objects.filter(pk=order.pk).update(pay_by=timezone.now() - timedelta(seconds=1))
        wait_until(Order.objects.filter(pk=order.pk, status="expired").exists, "the order to expire")

    with ExitStack() as stack:
        group = stack.enter_context(run_sentinel())
        environment = {**os.environ, "REDIS_URL": group.url}
        for command in (build_worker_command(), build_beat_command(tmp_path)):
            stack.enter_context(run_process(command, env=environment, stderr=subprocess.DEVNULL))
        web = stack.enter_context(run_web_server(environment))
        http = stack.enter_context(
            httpx.Client(base_url=web.url, cookies=cookies, trust_env=False, timeout=30)
        )
        assert http.get("/admin/").status_code == 200
        wait_for_expiry(make_order(sale))

        old_master, replica = group.nodes
        old_master.process.send_signal(fault)
        assert (
            http.get("/admin/").status_code == 200
        )  # With no master, the session is read from the database.
        wait_until(lambda: group.get_master() is replica, "the failover")

        wait_until(lambda: http.post(f"/api/sales/{sale.slug}/orders", headers=headers).is_success, "a sale")
        wait_for_expiry(Order.objects.get(buyer=staff))
        with create_redis_client(replica.url) as new_master:
            new_master.flushall()
            wait_until(lambda: http.get("/admin/") and new_master.keys("cache:*session*"), "the cache")
