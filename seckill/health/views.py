"""/healthz and /readyz, for load balancers and monitors."""

import threading
import time
from dataclasses import asdict

from django.conf import settings
from django.db import connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache

from seckill.health.runner import CheckResult, find_unmet_checks, run_checks

RESULT_TTL_SECONDS = 1
CHECK_TIMEOUT_SECONDS = 3


@never_cache
def report_liveness(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", content_type="text/plain")


class ReadinessProbe:
    """Runs the checks on one request thread at a time, so an unresponsive server blocks only that one."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.results: dict[str, CheckResult] = {}
        self.expires_at = 0.0
        self.run_deadline: float | None = None

    def report_readiness(self, request: HttpRequest) -> HttpResponse:
        """Return 503 only if this process cannot sell. A dead worker must not disable every web server."""
        results = self.get_results()
        required = ["database", "migrations", "redis", "locks"]
        if connection.vendor == "sqlite":  # PostgreSQL can be on another disk.
            required.append("disk")
        if "timeout" in results or find_unmet_checks(results, required):
            status = "unavailable"
        else:
            status = "degraded" if any(result.status == "failed" for result in results.values()) else "ok"
        body: dict[str, object] = {"status": status}
        if has_metrics_token(request) if settings.SECKILL_METRICS_TOKEN else not settings.SECKILL_PRODUCTION:
            body["checks"] = {name: asdict(result) for name, result in results.items()}
        return JsonResponse(body, status=503 if status == "unavailable" else 200)

    def get_results(self) -> dict[str, CheckResult]:
        """Return unexpired results. If another thread's run passes its deadline, return a failure."""
        deadline = self.run_deadline or time.monotonic() + CHECK_TIMEOUT_SECONDS
        if not self.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            message = f"The checks have been running for over {CHECK_TIMEOUT_SECONDS} s."
            remedy = "Check the network path to the database, Redis and the lock server."
            return {"timeout": CheckResult("failed", message, remedy)}
        try:
            if time.monotonic() >= self.expires_at:
                self.run_deadline = time.monotonic() + CHECK_TIMEOUT_SECONDS
                self.results = run_checks()
                self.expires_at = time.monotonic() + RESULT_TTL_SECONDS
            return self.results
        finally:
            self.run_deadline = None
            self.lock.release()


def has_metrics_token(request: HttpRequest) -> bool:
    expected = f"Bearer {settings.SECKILL_METRICS_TOKEN}"
    return constant_time_compare(request.headers.get("Authorization", ""), expected)
