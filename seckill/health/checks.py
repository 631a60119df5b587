"""The checks of `doctor` and /readyz. Each returns a summary, or raises a problem with its remedy."""

import secrets
import shutil
import time
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.core.mail import get_connection
from django.db import Error, connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone
from django_redis import get_redis_connection

from locks import LockError
from locks.clients import REDIS_ERRORS, create_redis_client
from locks.django.manager import shared_manager
from locks.url_parser import parse_url
from orders.lifecycle import get_overdue_orders
from orders.models import OutboxEmail, Payment, PaymentState
from orders.shop.models import load_shop_settings
from seckill.health import heartbeat

MAX_CLOCK_OFFSET_SECONDS = 1
MIN_FREE_MEGABYTES = 10
LOW_FREE_MEGABYTES = 1000
START_REDIS_REMEDY = "Start the shop with `seckill up`, or start the server that %s names."
MAX_EXPIRY_DELAY = timedelta(minutes=1)
OUTAGE_IMPACT = "Unpaid orders keep their units, and no refund or mail is sent."
GENERATE_SECRET_HINT = "`openssl rand -hex 32` generates one."


class CheckProblem(Exception):
    status: str

    def __init__(self, message: str, remedy: str) -> None:
        self.message, self.remedy = message, remedy


class CheckError(CheckProblem):
    """A component does not work, or could lose an order."""

    status = "failed"


class CheckWarning(CheckProblem):
    """A component works, but is probably misconfigured."""

    status = "warning"


def check_disk() -> str:
    """Check the file system of the SQLite file or, with PostgreSQL, of the data directory."""
    path = Path(connection.settings_dict["NAME"] if connection.vendor == "sqlite" else settings.DATA_DIR)
    path = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    free_megabytes = shutil.disk_usage(path).free // 10**6
    remedy = "Delete files or enlarge the volume. A database on a full disk commits no order."
    if free_megabytes < MIN_FREE_MEGABYTES:
        raise CheckError(f"The disk of {path} is full: {free_megabytes} MB free.", remedy)
    if free_megabytes < LOW_FREE_MEGABYTES:
        raise CheckWarning(f"The disk of {path} has only {free_megabytes} MB free.", remedy)
    return f"{free_megabytes:,} MB free"


def check_database() -> str:
    try:
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("SELECT count(*) FROM sqlite_master")
                return f"SQLite, {settings.DATABASES['default']['NAME']}"
            names = ("server_version", "transaction_read_only", "fsync", "synchronous_commit")
            cursor.execute("SELECT " + ", ".join(["current_setting(%s)"] * len(names)), names)
            version, read_only, *durability = cursor.fetchone()
    except Error as error:
        raise CheckError(str(error), "Check DATABASE_URL, and that the database is running.") from None
    if read_only == "on":
        raise CheckError("PostgreSQL is read-only.", "Point DATABASE_URL at the primary.")
    if "off" in durability:
        message = (
            "PostgreSQL acknowledges a commit before it is on disk, so a crash can lose confirmed orders."
        )
        raise CheckError(message, "Turn fsync and synchronous_commit on.")
    return f"PostgreSQL {version}"


def check_migrations() -> str:
    executor = MigrationExecutor(connection)
    if unapplied := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise CheckError(
            f"{len(unapplied)} not applied, from {unapplied[0][0]} on.", "Run `seckill migrate`."
        )
    return "All applied"


def check_redis() -> str:
    client = get_redis_connection()
    try:
        client.ping()
    except REDIS_ERRORS as error:
        raise CheckError(str(error), START_REDIS_REMEDY % "REDIS_URL") from None
    try:
        client.set("doctor", "", ex=5)
    except REDIS_ERRORS as error:
        remedy = "Point REDIS_URL at the master, and raise its maxmemory if it is full."
        raise CheckError(f"Redis rejects writes: {error}", remedy) from None
    return "Accepts writes"


def check_locks() -> str:
    started = time.monotonic()
    try:
        with shared_manager().hold(f"doctor:{secrets.token_hex(8)}", wait=1) as held:
            held.renew()
    except (LockError, ValueError) as error:
        raise CheckError(str(error), START_REDIS_REMEDY % "SECKILL_LOCK_URL") from None
    return f"Acquired, renewed and released a lock in {(time.monotonic() - started) * 1000:.0f} ms"


def check_eviction() -> str:
    for url in {settings.REDIS_URL, settings.SECKILL_LOCK_URL}:
        if parse_url(url).scheme.startswith(("redis", "unix")):
            with create_redis_client(url) as client:
                memory = client.info("memory")  # Hosted servers often disable CONFIG GET.
            if (policy := memory["maxmemory_policy"]) != "noeviction":
                problem_class = CheckError if memory["maxmemory"] else CheckWarning
                message = f"Under {policy}, a full Redis evicts held locks."
                raise problem_class(message, "Set maxmemory-policy to noeviction.")
    return "noeviction"


def check_clocks() -> str:
    local_offset = heartbeat.measure_redis_clock_offset()
    offsets = {"Redis": local_offset}
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            requested_at = time.time()
            cursor.execute("SELECT clock_timestamp()")
            server_time = cursor.fetchone()[0].timestamp()
            offsets["PostgreSQL"] = heartbeat.compute_clock_offset(requested_at, server_time)
    if worker := heartbeat.get_last_heartbeat("worker"):
        offsets["the worker"] = local_offset - worker.clock_offset_seconds
    for peer, seconds in offsets.items():
        if abs(seconds) > MAX_CLOCK_OFFSET_SECONDS:
            direction = "ahead of" if seconds > 0 else "behind"
            remedy = "Run NTP on every machine: sales open and orders expire by their clocks."
            raise CheckError(f"This machine is {abs(seconds):.1f} s {direction} {peer}.", remedy)
    return f"Within {MAX_CLOCK_OFFSET_SECONDS} s of {' and '.join(offsets)}"


def check_beat() -> str:
    if not heartbeat.get_liveness()["beat"]:
        remedy = "Start Celery beat on the same REDIS_URL; `seckill up` does."
        raise CheckError(f"No heartbeat for {heartbeat.HEARTBEAT_TTL_SECONDS} s. {OUTAGE_IMPACT}", remedy)
    return "Sends tasks"


def check_worker() -> str:
    if not heartbeat.get_liveness()["worker"]:
        remedy = "Start a Celery worker, and beat, on the same REDIS_URL; `seckill up` does."
        raise CheckError(f"No task has run for {heartbeat.HEARTBEAT_TTL_SECONDS} s. {OUTAGE_IMPACT}", remedy)
    return "Runs tasks"


def check_expiry() -> str:
    cutoff = timezone.now() - MAX_EXPIRY_DELAY
    overdue = get_overdue_orders().filter(pay_by__lt=cutoff).exclude(payments__grace_ends_at__gt=cutoff)
    if order := overdue.order_by("pay_by").first():
        message = f"Order {order} should have expired at {timezone.localtime(order.pay_by):%F %T %Z}."
        raise CheckError(message, "Read the worker's log, and check that it has the same DATABASE_URL.")
    return "No unpaid order is overdue"


def check_secrets() -> str:
    worker = heartbeat.get_last_heartbeat("worker")
    if worker and worker.key_fingerprint != heartbeat.get_key_fingerprint():
        message = (
            "The worker has a different secret key. A pass or session is valid only under its signing key."
        )
        raise CheckError(message, "Give every process the same SECKILL_SECRET_KEY.")
    if len(settings.SECRET_KEY) < 50:
        remedy = f"Set a SECKILL_SECRET_KEY of 50 or more characters; {GENERATE_SECRET_HINT}"
        raise CheckError("The secret key is short. An attacker who guesses it can forge passes.", remedy)
    if 0 < len(settings.SECKILL_METRICS_TOKEN) < 20:
        raise CheckWarning(
            "The metrics token is short.", f"Set a longer SECKILL_METRICS_TOKEN; {GENERATE_SECRET_HINT}"
        )
    return "Long enough, and the same as the worker's" if worker else "Long enough"


def check_payments() -> str:
    provider = check_stripe_keys() if settings.STRIPE_SECRET_KEY else "The demo page, which takes no money"
    if failing := Payment.objects.filter(state=PaymentState.REFUND_DUE).exclude(last_error="").first():
        message = f"The refund for order {failing.order} is not complete: {failing.last_error}"
        raise CheckWarning(message, "Look at the refunds that are due in the admin.")
    demo = worker.demo if (worker := heartbeat.get_last_heartbeat("worker")) else settings.SECKILL_DEMO
    if not settings.STRIPE_SECRET_KEY and not demo:
        if load_shop_settings().payment_instructions:
            return "By transfer only: staff record each payment"
        raise CheckWarning(
            "Buyers cannot pay: the shop has no payment provider and no payment instructions.",
            "Set STRIPE_SECRET_KEY and STRIPE_WEBHOOK_SECRET, or write payment instructions in the admin.",
        )
    return provider


def check_stripe_keys() -> str:
    if not settings.STRIPE_SECRET_KEY.startswith(("sk_", "rk_")):
        raise CheckError("STRIPE_SECRET_KEY is not a secret key.", "Use the one that starts with sk_ or rk_.")
    if not settings.STRIPE_WEBHOOK_SECRET.startswith("whsec_"):
        message = "STRIPE_WEBHOOK_SECRET is not a signing secret."
        raise CheckError(message, "Use the endpoint's secret, which starts with whsec_.")
    live = "_live_" in settings.STRIPE_SECRET_KEY
    if settings.SECKILL_PRODUCTION and not live:
        raise CheckWarning(
            "A test card pays for real goods.", "Set a live STRIPE_SECRET_KEY before the sale."
        )
    return f"Stripe, {'live' if live else 'test'} mode"


def check_mail() -> str:
    if "smtp" not in settings.EMAIL_BACKEND:
        return "Not sent: there is no SMTP server in EMAIL_URL"
    if failing := OutboxEmail.objects.filter(tries__gt=0).first():
        raise CheckWarning(
            f"A mail about order {failing.order} was rejected.", "The worker's log gives the reason."
        )
    if not settings.ADMINS:
        raise CheckWarning("Audit failures are not mailed to anyone.", "Set SECKILL_ALERT_EMAILS.")
    return f"Through {settings.EMAIL_HOST}, from {settings.DEFAULT_FROM_EMAIL}"


def check_mail_server() -> str:
    """Connect and authenticate, without sending a message."""
    try:
        with get_connection():
            return "Accepts a connection"
    except OSError as error:
        message = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}: {error}"
        raise CheckError(message, "Check the host, port, user and password in EMAIL_URL.") from None
