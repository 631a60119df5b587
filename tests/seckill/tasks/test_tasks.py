from datetime import timedelta

import pytest
from django.utils import timezone
from django_redis import get_redis_connection

from inventory.models import Stock
from seckill.ops.processes import find_free_port
from seckill.tasks.celery import TASK_INTERVAL_SECONDS, app
from seckill.tasks.periodic import audit_current_sales, audit_every_sale
from seckill.tasks.scheduler import HEARTBEAT_TASK, MAX_QUEUE_LENGTH, HeartbeatScheduler


@pytest.fixture(autouse=True)
def alert_recipients(settings):
    settings.ADMINS = [("", "operator@example.com")]


def test_every_scheduled_task_exists():
    app.loader.import_default_modules()
    assert set(TASK_INTERVAL_SECONDS) <= set(app.tasks)


def test_beat_keeps_only_newest_messages_when_no_worker_runs(tmp_path):
    redis = get_redis_connection()
    scheduler = HeartbeatScheduler(app, schedule_filename=str(tmp_path / "schedule"))
    redis.lpush("celery", *["expired"] * 2 * MAX_QUEUE_LENGTH)
    try:
        scheduler.apply_entry(scheduler.schedule[HEARTBEAT_TASK])
        assert redis.llen("celery") == MAX_QUEUE_LENGTH
        assert HEARTBEAT_TASK.encode() in redis.lindex("celery", 0)
    finally:
        scheduler.close()
        redis.delete("celery")


def test_audit_finding_is_logged_each_time_and_mailed_once(make_sale, mailoutbox, caplog):
    sale = make_sale(10)
    audit_current_sales()
    assert not mailoutbox
    Stock.objects.update(available=9)
    for _ in range(3):
        audit_current_sales()
    [mail] = mailoutbox
    assert mail.to == ["operator@example.com"]
    assert f"{sale}: stock: 9 units are available" in mail.body
    assert caplog.text.count("but the orders leave 10") == 3


def test_failed_alert_is_retried_by_next_audit(make_sale, mailoutbox, settings):
    make_sale(10)
    Stock.objects.update(available=9)
    original_backend, settings.EMAIL_BACKEND = (
        settings.EMAIL_BACKEND,
        "django.core.mail.backends.smtp.EmailBackend",
    )
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", find_free_port()
    with pytest.raises(ConnectionRefusedError):
        audit_current_sales()
    settings.EMAIL_BACKEND = original_backend
    audit_current_sales()
    assert len(mailoutbox) == 1


def test_old_sale_is_checked_only_by_daily_audit(make_sale, mailoutbox):
    last_week = timezone.now() - timedelta(days=7)
    make_sale(10, opens_at=last_week, closes_at=last_week + timedelta(hours=1))
    Stock.objects.update(available=9)
    audit_current_sales()
    assert not mailoutbox
    audit_every_sale()
    assert len(mailoutbox) == 1
