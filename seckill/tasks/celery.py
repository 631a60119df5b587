"""The Celery application. Every task polls the database periodically, so a lost message loses no work."""

import os
import warnings

from celery import Celery
from celery.exceptions import SecurityWarning
from django.conf import settings

from seckill.tasks.broker import build_broker_settings

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "seckill.settings")
# The warning is about unpickling messages as root. This application accepts only JSON.
warnings.filterwarnings("ignore", "You're running the worker with superuser", SecurityWarning)

TASK_INTERVAL_SECONDS = {
    "locks.django.tasks.sweep_stale_locks": 30,
    "orders.tasks.expire_orders": 1,
    "orders.tasks.follow_up_payments": 2,
    "orders.tasks.send_mail": 2,
    "seckill.tasks.periodic.record_worker_heartbeat": 2,
    "seckill.tasks.periodic.count_order_units": 30,
    "seckill.tasks.periodic.audit_current_sales": 300,
    "seckill.tasks.periodic.audit_every_sale": 24 * 3600,
    "seckill.tasks.periodic.clear_expired_sessions": 3600,
    "seckill.tasks.periodic.clear_expired_digests": 24 * 3600,
}

app = Celery("seckill")
app.conf.update(
    **build_broker_settings(settings.REDIS_URL),
    broker_connection_max_retries=None,
    beat_schedule={
        task: {"task": task, "schedule": seconds, "options": {"expires": max(seconds, 5)}}
        for task, seconds in TASK_INTERVAL_SECONDS.items()
    },
    beat_scheduler="seckill.tasks.scheduler:HeartbeatScheduler",
    imports=["seckill.tasks.periodic"],
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=0,
    worker_redirect_stdouts=False,
)
app.autodiscover_tasks()
