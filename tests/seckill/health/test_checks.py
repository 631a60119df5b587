"""Each check passes on a healthy shop, and fails with a remedy when its component is broken."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace

import psycopg
import pytest
from django.core.cache import cache
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone
from redis import Redis

from loadtest.harness.servers import run_postgresql, run_redis
from orders.models import Order, OutboxEmail, Payment
from orders.payments.staff import record_payment
from seckill.health import heartbeat, views
from seckill.health.runner import CHECKS, run_checks
from seckill.ops.processes import find_free_port, run_process, wait_until
from seckill.ops.services import build_beat_command, build_worker_command

SMTP = {"EMAIL_BACKEND": "django.core.mail.backends.smtp.EmailBackend", "EMAIL_HOST": "127.0.0.1"}
STRIPE = {"STRIPE_SECRET_KEY": "sk_test_1", "STRIPE_WEBHOOK_SECRET": "whsec_1"}


@pytest.fixture
def healthy_shop(db, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_TTL_SECONDS", 600)
    monkeypatch.setattr(views, "RESULT_TTL_SECONDS", 0)
    for role in ("beat", "worker"):
        heartbeat.record_heartbeat(role)


def get_problems():
    results = {
        name: result for name, result in run_checks().items() if result.status in ("warning", "failed")
    }
    assert all(result.remedy for result in results.values())
    return {name: result.status for name, result in results.items()}


def run_doctor(**environment):
    command = [sys.executable, "manage.py", "doctor"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def override_redis_config(url, name, value):
    with Redis.from_url(url) as server:
        before = server.config_get(name)[name]
        server.config_set(name, value)
        try:
            yield
        finally:
            server.config_set(name, before)


def test_healthy_shop_passes_every_check(healthy_shop, capsys):
    call_command("doctor", "--no-color")
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == {"ok"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"SECRET_KEY": "another" * 10}, {"secrets": "failed"}),
        ({"SECKILL_METRICS_TOKEN": "short"}, {"secrets": "warning"}),
        (STRIPE, {}),
        (STRIPE | {"STRIPE_SECRET_KEY": "pk_test_1"}, {"payments": "failed"}),
        (STRIPE | {"STRIPE_WEBHOOK_SECRET": "we_1"}, {"payments": "failed"}),
        (STRIPE | {"SECKILL_PRODUCTION": True}, {"payments": "warning"}),
        (SMTP, {"mail": "warning"}),
        (SMTP | {"ADMINS": [("", "operator@example.com")]}, {}),
    ],
)
def test_invalid_setting_is_reported(healthy_shop, settings, changes, expected):
    for name, value in changes.items():
        setattr(settings, name, value)
    assert get_problems() == expected


def test_short_key_and_missing_payment_provider_are_reported(healthy_shop, settings):
    settings.SECRET_KEY, settings.SECKILL_DEMO = "secret", False
    heartbeat.record_heartbeat("worker")
    assert get_problems() == {"secrets": "failed", "payments": "warning"}


def test_payment_instructions_clear_the_payment_warning(healthy_shop, configure_shop, settings):
    settings.SECKILL_DEMO = False
    heartbeat.record_heartbeat("worker")
    assert run_checks()["payments"].found.startswith("Buyers cannot pay:")
    configure_shop(payment_instructions="IBAN DE02")
    assert get_problems() == {}


def test_unapplied_migration_fails_check(healthy_shop):
    applied = MigrationRecorder(connection)
    applied.record_unapplied("sessions", "0001_initial")
    try:
        assert get_problems() == {"migrations": "failed"}
    finally:
        applied.record_applied("sessions", "0001_initial")


def test_full_or_evicting_redis_is_reported(healthy_shop, settings):
    with override_redis_config(settings.REDIS_URL, "maxmemory", "1"):
        assert get_problems()["redis"] == "failed"
    with override_redis_config(settings.REDIS_URL, "maxmemory-policy", "volatile-lru"):
        assert get_problems() == {"eviction": "warning"}
    with run_redis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as lock_server:
        settings.SECKILL_LOCK_URL = lock_server.url
        assert get_problems() == {"eviction": "failed"}


@pytest.mark.parametrize("skewed_process", ["local", "worker"])
def test_clock_skew_fails_check(healthy_shop, monkeypatch, skewed_process):
    monkeypatch.setattr(heartbeat, "time", SimpleNamespace(time=lambda: time.time() + 60))
    if skewed_process == "worker":
        heartbeat.record_heartbeat("worker")
        monkeypatch.setattr(heartbeat, "time", time)
    assert get_problems() == {"clocks": "failed"}


def test_overdue_expiry_and_failing_refund_and_mail_are_reported(
    healthy_shop, settings, make_sale, make_order
):
    settings.EMAIL_BACKEND, settings.ADMINS = SMTP["EMAIL_BACKEND"], [("", "operator@example.com")]
    make_order(make_sale())
    paid = make_order(make_sale())
    for reference in ("once", "twice"):
        record_payment(paid, reference)
    assert get_problems() == {}
    Order.objects.update(pay_by=timezone.now() - timedelta(minutes=2))
    Payment.objects.update(last_error="Refused")
    OutboxEmail.objects.update(tries=1)
    assert get_problems() == {"expiry": "failed", "payments": "warning", "mail": "warning"}


@pytest.mark.parametrize(("minutes_since_grace", "expected"), [(-5, {}), (0, {}), (2, {"expiry": "failed"})])
def test_expiry_delay_counts_from_end_of_grace_period(
    healthy_shop, make_sale, make_order, minutes_since_grace, expected
):
    order, now = make_order(make_sale()), timezone.now()
    Order.objects.update(pay_by=now - timedelta(minutes=15))
    grace_ends_at = now - timedelta(minutes=minutes_since_grace)
    order.payments.create(provider="demo", amount=order.total, currency="USD", grace_ends_at=grace_ends_at)
    assert get_problems() == expected


def test_doctor_fails_when_smtp_server_is_unreachable(healthy_shop, settings):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        for name, value in (SMTP | {"EMAIL_PORT": unlistened_socket.getsockname()[1]}).items():
            setattr(settings, name, value)
        with pytest.raises(CommandError, match="Failed: mail_server"):
            call_command("doctor")


def test_readyz_returns_503_only_when_process_cannot_sell(healthy_shop, client, settings):
    def get_readiness():
        response = client.get("/readyz")
        return response.status_code, response.json()["status"]

    assert get_readiness() == (200, "ok")
    cache.delete("liveness:worker")
    assert get_readiness() == (200, "degraded")
    settings.SECKILL_LOCK_URL = f"redis://127.0.0.1:{find_free_port()}/0"
    assert get_readiness() == (503, "unavailable")


def test_low_disk_space_warns_and_full_disk_fails(healthy_shop, client, monkeypatch):
    usage = SimpleNamespace(free=500 * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert get_problems() == {"disk": "warning"}
    assert client.get("/readyz").json()["status"] == "ok"

    usage.free = 0
    body = client.get("/readyz").json()
    assert body["status"] == ("unavailable" if connection.vendor == "sqlite" else "degraded")
    assert "is full" in body["checks"]["disk"]["found"]
    with pytest.raises(CommandError, match="Failed: disk"):
        call_command("doctor")


def test_readyz_returns_503_while_checks_hang(healthy_shop, rf, monkeypatch):
    probe, started, resume = views.ReadinessProbe(), threading.Event(), threading.Event()
    results = probe.get_results()
    assert probe.report_readiness(rf.get("/readyz")).status_code == 200

    def run_blocked_checks():
        started.set()
        resume.wait(60)
        return results

    monkeypatch.setattr(views, "run_checks", run_blocked_checks)
    monkeypatch.setattr(views, "CHECK_TIMEOUT_SECONDS", 0.05)
    with ThreadPoolExecutor() as executor:
        executor.submit(probe.get_results)
        started.wait(60)
        response = probe.report_readiness(rf.get("/readyz"))
        resume.set()
    assert (response.status_code, b"timeout" in response.content) == (503, True)
    assert probe.report_readiness(rf.get("/readyz")).status_code == 200


def test_check_names_match_released_names():
    released = "database migrations redis locks eviction clocks beat worker expiry secrets payments mail"
    assert set(released.split()) <= CHECKS.keys()


def test_readyz_details_require_token_in_production(healthy_shop, client, settings):
    settings.SECKILL_PRODUCTION = True
    assert "checks" not in client.get("/readyz", headers={"Authorization": "Bearer "}).json()
    settings.SECKILL_METRICS_TOKEN = "right"
    assert "checks" not in client.get("/readyz", headers={"Authorization": "Bearer wrong"}).json()
    checks = client.get("/readyz", headers={"Authorization": "Bearer right"}).json()["checks"]
    assert "SECKILL_METRICS_TOKEN" in checks["secrets"]["remedy"]


@pytest.mark.full
def test_beat_and_worker_record_separate_heartbeats(db, tmp_path):
    assert heartbeat.get_liveness() == {"beat": False, "worker": None}
    with run_process(build_beat_command(tmp_path)):
        wait_until(lambda: heartbeat.get_liveness() == {"beat": True, "worker": False}, "beat's heartbeat")
        assert get_problems() == {"worker": "failed"}
        with run_process(build_worker_command()):
            wait_until(lambda: not get_problems(), "the worker's heartbeat")
    assert 0 < cache.ttl("liveness:worker") <= heartbeat.HEARTBEAT_TTL_SECONDS


@pytest.mark.full
def test_doctor_names_unreachable_servers_without_passwords():
    authority = f"shop:hunter2@127.0.0.1:{find_free_port()}"
    result = run_doctor(DATABASE_URL=f"postgres://{authority}/shop", REDIS_URL=f"redis://{authority}/0")
    assert (result.returncode, result.stderr) == (1, "CommandError: Failed: database, redis, locks\n")
    assert "hunter2" not in result.stdout


@pytest.mark.full
def test_non_durable_or_read_only_postgresql_fails_check():
    with run_postgresql() as server, psycopg.connect(server.url, autocommit=True) as owner:
        assert "ok       database" in run_doctor(DATABASE_URL=server.url).stdout
        owner.execute("ALTER ROLE postgres SET synchronous_commit = off")
        assert "can lose confirmed orders" in run_doctor(DATABASE_URL=server.url).stdout
        owner.execute("ALTER ROLE postgres SET default_transaction_read_only = on")
        assert "read-only" in run_doctor(DATABASE_URL=server.url).stdout
