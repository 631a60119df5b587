"""The registry of checks, and their runner."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from django.db import Error

from locks.clients import REDIS_ERRORS
from seckill.health import checks
from seckill.logs import redact_secrets

# Each check's function and prerequisites. The names are public: `doctor --only` values and /readyz keys.
CHECKS: dict[str, tuple[Callable[[], str], tuple[str, ...]]] = {
    "disk": (checks.check_disk, ()),
    "database": (checks.check_database, ()),
    "migrations": (checks.check_migrations, ("database",)),
    "redis": (checks.check_redis, ()),
    "locks": (checks.check_locks, ()),
    "eviction": (checks.check_eviction, ("redis", "locks")),
    "clocks": (checks.check_clocks, ("database", "redis")),
    "beat": (checks.check_beat, ("redis",)),
    "worker": (checks.check_worker, ("redis",)),
    "expiry": (checks.check_expiry, ("migrations",)),
    "secrets": (checks.check_secrets, ()),
    "payments": (checks.check_payments, ("migrations",)),
    "mail": (checks.check_mail, ("migrations",)),
}


@dataclass(frozen=True)
class CheckResult:
    status: str  # ok, warning, failed or skipped
    found: str  # The message. The field names are the JSON keys of /readyz.
    remedy: str = ""


def run_checks() -> dict[str, CheckResult]:
    results: dict[str, CheckResult] = {}
    for name, (check, prerequisites) in CHECKS.items():
        unmet = find_unmet_checks(results, prerequisites)
        results[name] = CheckResult("skipped", f"Needs {unmet[0]}") if unmet else run_check(check)
    return results


def find_unmet_checks(results: dict[str, CheckResult], names: Iterable[str]) -> list[str]:
    return [name for name in names if results[name].status in ("failed", "skipped")]


def run_check(check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult("ok", check())
    except checks.CheckProblem as problem:
        status, message, remedy = problem.status, problem.message, problem.remedy
    except (Error, *REDIS_ERRORS) as error:
        status, message = "failed", str(error)
        remedy = "A server rejected the request or closed the connection. Read its log."
    return CheckResult(status, redact_secrets(" ".join(message.split())), remedy)
