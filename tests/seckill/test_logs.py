import logging
import os
import subprocess
import sys

import httpx
import pytest
from django.utils import timezone

from loadtest.harness.servers import run_web_server
from orders.admission.passes import sign_pass
from orders.lifecycle import cancel_pending_order, expire_overdue_orders, refund_paid_order
from orders.models import Order
from orders.payments.staff import record_payment
from seckill.logs import redact_secrets
from tests.purchase_helpers import buy_with_retries


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"bad pass b'{sign_pass(1, 2, b'0f' * 8)}'", "bad pass b'***'"),
        ("Authorization: Bearer hunter2", "Authorization: Bearer ***"),
        ("redis://:hunter2@cache:6379/0 is away", "redis://:***@cache:6379/0 is away"),
        ("postgres://shop:hunt@er2@db/shop", "postgres://shop:***@db/shop"),
        ("unix:///redis.sock?password=hunter2&db=1", "unix:///redis.sock?password=***&db=1"),
        ("{'password1': ['hunter 2'], 'next': '/'}", "{'password1': ***, 'next': '/'}"),
        ("Error: /accounts/password/reset/key/1-hunter2/", "Error: /accounts/password/reset/key/***"),
        ("Invalid key sk_live_hunter2", "Invalid key sk_***"),
        ("Order 00a4db46c40b3efe8236b30c98f5e6e2: paid at http://127.0.0.1:8000/ by a@example.com", None),
        ("password authentication failed for user shop; task_id=4", None),
    ],
    ids=range(10),
)
def test_redaction_replaces_only_secrets(line, expected):
    assert redact_secrets(line) == (expected or line)


def test_each_change_to_an_order_is_logged_with_its_number(make_sale, make_order, caplog):
    sale = make_sale()
    paid, cancelled, expired = (make_order(sale) for _ in range(3))
    Order.objects.filter(pk=expired.pk).update(pay_by=timezone.now())
    for order, step in [
        (paid, lambda: record_payment(paid, "cash")),
        (paid, lambda: refund_paid_order(paid, restock=True)),
        (cancelled, lambda: cancel_pending_order(cancelled)),
        (expired, expire_overdue_orders),
    ]:
        caplog.clear()
        with caplog.at_level(logging.INFO):
            step()
        assert order.number in caplog.text


@pytest.mark.full
def test_web_log_contains_order_number_but_no_pass(make_sale, make_buyer, capfd):
    with run_web_server(os.environ) as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        response = buy_with_retries(client, make_sale(), make_buyer())
    log = "".join(capfd.readouterr())
    assert response.json()["number"] in log
    assert response.request.headers["Authorization"].split(".")[-1] not in log


@pytest.mark.full
def test_console_handler_redacts_traceback():
    exception = "ValueError('redis://:hunter2@cache')"
    code = f"import logging; logging.getLogger('celery').error('Away', exc_info={exception})"
    result = subprocess.run(
        [sys.executable, "manage.py", "shell", "-c", code], capture_output=True, text=True
    )
    assert "ValueError: redis://:***@cache" in result.stderr
