"""Sends the load to an endpoint, and evaluates its responses."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from loadtest.harness.locust_process import run_locust
from loadtest.harness.responses import ResponseLog
from loadtest.verify.templates import RequestTemplate
from seckill.ops.processes import LaunchError

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
REQUEST_TIMEOUT_SECONDS = 30


class Verdict(Struct, kw_only=True):
    request_count: int
    accepted_count: int
    rejected_count: int
    error_count: int
    oversold: int  # Accepted responses in excess of the units.
    buyers_over_limit: int
    unsold: int  # Units that were not accepted despite sufficient demand, and that no error can explain.
    responses_per_second: float
    p50_ms: float
    p99_ms: float


def send_load(
    template: RequestTemplate,
    tokens: Sequence[str],
    *,
    requests_per_buyer: int,
    concurrent_buyers: int,
    success_statuses: Sequence[int],
    success_regex: str,
) -> ResponseLog:
    """Run one buyer for each of `tokens`. Each request has its own key, so none is a repeat."""
    buyers = [
        [template.render_request(buyer, token) for _ in range(requests_per_buyer)]
        for buyer, token in enumerate(tokens, 1)
    ]
    address = urlsplit(template.url)
    job = {
        "origin": f"{address.scheme}://{address.netloc}",
        "buyers": buyers,
        "success_statuses": list(success_statuses),
        "success_regex": success_regex,
        "timeout_seconds": REQUEST_TIMEOUT_SECONDS,
    }
    user_count = min(concurrent_buyers, len(buyers))
    with run_locust(LOCUSTFILE, user_count, [], {"job.json": json.dumps(job)}) as run:
        # Each round of buyers can wait once for the connection and once for the response.
        log = run.wait_for_completion(60 + 2 * REQUEST_TIMEOUT_SECONDS * math.ceil(len(buyers) / user_count))
    if len(log.responses) != (request_count := len(buyers) * requests_per_buyer):
        raise LaunchError(f"Locust recorded {len(log.responses):,} of {request_count:,} requests")
    return log


def evaluate_responses(log: ResponseLog, units: int, limit_per_buyer: int) -> Verdict:
    accepted_counts = Counter(response.buyer for response in log.responses if response.code == "accepted")
    accepted_count, error_count = accepted_counts.total(), log.codes["error"]
    # Expect only one order per buyer, because an endpoint may reject a buyer's concurrent duplicates.
    expected_count = min(units, len(log.responses_by_buyer))
    return Verdict(
        request_count=len(log.responses),
        accepted_count=accepted_count,
        rejected_count=log.codes["rejected"],
        error_count=error_count,
        oversold=max(0, accepted_count - units),
        buyers_over_limit=sum(count > limit_per_buyer for count in accepted_counts.values()),
        unsold=max(0, expected_count - accepted_count - error_count),
        responses_per_second=round(log.responses_per_second, 1),
        p50_ms=round(log.get_latency_seconds(50) * 1000, 1),
        p99_ms=round(log.get_latency_seconds(99) * 1000, 1),
    )
