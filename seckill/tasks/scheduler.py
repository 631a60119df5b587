"""Celery beat's scheduler, extended to record beat's heartbeat and to bound the task queue."""

from contextlib import suppress

from celery.beat import PersistentScheduler, ScheduleEntry
from django_redis import get_redis_connection
from redis import RedisError

from seckill.health.heartbeat import record_heartbeat

HEARTBEAT_TASK = "seckill.tasks.periodic.record_worker_heartbeat"
MAX_QUEUE_LENGTH = 1000


class HeartbeatScheduler(PersistentScheduler):  # type: ignore[misc]
    def apply_entry(self, entry: ScheduleEntry, producer: object = None) -> None:
        super().apply_entry(entry, producer)
        if entry.task == HEARTBEAT_TASK:
            record_heartbeat("beat")
            # Only a worker discards expired messages, so with none running the queue would fill Redis.
            # Kombu pushes to the head of the list, so this keeps the newest messages.
            with suppress(RedisError):
                get_redis_connection().ltrim(self.app.conf.task_default_queue, 0, MAX_QUEUE_LENGTH - 1)
