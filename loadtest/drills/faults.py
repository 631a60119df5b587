"""The faults. Each ends at its `yield`, where the recovery time starts; the code after it cleans up.

The docstrings are printed as the descriptions of the faults.
"""

import signal
import time
from collections.abc import Iterator
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from inventory.stock import LOCK_LEASE_SECONDS
from loadtest.drills.context import DrillContext
from loadtest.harness.responses import ResponseLog
from loadtest.harness.shop import kill_services
from locks.clients import create_redis_client
from orders.models import OrderStatus
from seckill.ops.processes import wait_until

OUTAGE_SECONDS = 1


def kill_holder(context: DrillContext) -> Iterator[None]:
    """A web worker is killed while it holds the lock."""
    with context.block_lock_holder() as worker:
        worker.kill()
    yield
    context.deployment.shop.wait_for_urls()  # Granian respawns the worker.


def suspend_holder(context: DrillContext) -> Iterator[None]:
    """A web worker is suspended past its lease, then resumed."""
    with context.block_lock_holder() as worker:
        worker.suspend()
    yield
    worker.resume()  # Other workers have committed, so it resumes with a stale snapshot and an expired lease.


def suspend_transaction(context: DrillContext) -> Iterator[None]:
    """A web worker is suspended inside its transaction, then resumed."""
    with context.block_lock_holder(in_transaction=True) as worker:
        worker.suspend()
    yield
    worker.resume()


def restart_web_servers(context: DrillContext) -> Iterator[None]:
    """The web servers are restarted one at a time."""
    for server in context.deployment.web_servers:
        server.stop()
        context.deployment.start_services(server)
    yield


def restart_redis(context: DrillContext) -> Iterator[None]:
    """Redis is killed, and restarts empty."""
    with context.block_lock_holder():
        kill_services(context.deployment.redis)
    time.sleep(OUTAGE_SECONDS)
    context.deployment.redis.start()
    yield


def flush_redis(context: DrillContext) -> Iterator[None]:
    """Redis is flushed, so that two workers hold the lock concurrently."""
    with context.block_lock_holder(), create_redis_client(context.deployment.redis_url) as redis:
        redis.flushall()
        redis.script_flush()
        wait_until(context.get_lock_holder, "a second lock holder")
    yield


def suspend_redis(context: DrillContext) -> Iterator[None]:
    """Redis accepts connections but does not respond, for longer than a lease."""
    context.deployment.redis.send_signal(signal.SIGSTOP)
    time.sleep(LOCK_LEASE_SECONDS + 1)
    context.deployment.redis.send_signal(signal.SIGCONT)
    yield


def kill_sentinel_master(context: DrillContext) -> Iterator[None]:
    """The Redis master is killed, and Sentinel promotes its replica."""
    group = context.deployment.sentinel
    master = group.get_master()
    with context.block_lock_holder():
        master.process.kill()
    wait_until(lambda: group.get_master() is not master, "the failover")
    yield


def disable_redlock_minority(context: DrillContext) -> Iterator[None]:
    """Of five Redlock nodes, one is killed and one is suspended, permanently."""
    killed_node, suspended_node, *_, newest_node = context.deployment.redlock.nodes
    # A quarantined node does not count towards the quorum.
    with create_redis_client(newest_node.url) as redis:
        wait_until(
            lambda: redis.info()["uptime_in_seconds"] > LOCK_LEASE_SECONDS + 1, "the quarantine to end"
        )
    killed_node.process.kill()
    suspended_node.process.send_signal(signal.SIGSTOP)
    yield


def restart_postgresql(context: DrillContext) -> Iterator[None]:
    """PostgreSQL is killed, and recovers from its write-ahead log."""
    kill_services(context.deployment.postgresql)
    connection.close()
    time.sleep(OUTAGE_SECONDS)
    context.deployment.postgresql.start()
    yield


def drop_commit_replies(context: DrillContext) -> Iterator[None]:
    """PostgreSQL commits, and its replies to COMMIT are lost."""
    proxy, started_at = context.deployment.proxy, time.time()

    def has_unconfirmed_orders(log: ResponseLog) -> bool:
        stored = set(context.sale.orders.values_list("buyer", flat=True))
        unknown = {each.buyer for each in log.responses if each.sent_at > started_at and each.code == "busy"}
        return len(stored & unknown - {each.buyer for each in log.responses if each.status == 201}) >= 10

    proxy.lose_reply_if = lambda request: b"COMMIT" in request
    context.load.wait_until(has_unconfirmed_orders, "10 stored orders without a confirmation")
    proxy.lose_reply_if = lambda request: False
    context.result.figures["replies_lost"] = proxy.replies_lost
    yield


def kill_celery(context: DrillContext) -> Iterator[None]:
    """The Celery worker and beat are killed, and restart after a payment deadline."""
    deployment, unpaid = context.deployment, context.sale.orders.filter(status=OrderStatus.PENDING)
    kill_services(deployment.worker, deployment.beat)
    killed_at, margin = timezone.now(), timedelta(seconds=1)
    wait_until(
        lambda: unpaid.filter(pay_by__range=(killed_at, timezone.now() - margin)), "a deadline to pass"
    )
    overdue = unpaid.filter(pay_by__lt=timezone.now())
    deployment.start_services(deployment.worker, deployment.beat)
    started_at = time.monotonic()
    wait_until(lambda: not overdue.exists(), "the overdue orders to expire", timeout_seconds=30)
    context.result.figures["expired_after_seconds"] = round(time.monotonic() - started_at, 2)
    yield


def kill_all_services(context: DrillContext) -> Iterator[None]:
    """Every process is killed simultaneously, and all are restarted."""
    deployment = context.deployment
    services = [*deployment.web_servers, deployment.worker, deployment.beat, deployment.nginx]
    services += [deployment.redis, deployment.postgresql]  # The worst start order: the data stores are last.
    kill_services(*services)
    connection.close()
    deployment.start_services(*services)
    yield
