"""A soak test: memory, connections and Redis keys must not grow during ten minutes of steady load."""

import time
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

import psutil

from loadtest.drills.constants import BUYERS_PER_SECOND
from loadtest.drills.context import DrillContext
from loadtest.drills.deployment import Deployment
from loadtest.harness.shop import ManagedService
from locks.clients import create_redis_client
from seckill.cache import MAX_SESSION_CACHE_SECONDS

SOAK_SECONDS = 600
SAMPLE_COUNT = 120
MAX_GROWTH_FACTOR, MAX_GROWTH_OFFSET = 1.1, 5  # Connection pools fluctuate, so allow 10% plus 5.
# Keys with a TTL accumulate up to rate times TTL. Compare them with that bound instead of the early median.
MAX_KEY_COUNTS = {
    "session_keys": BUYERS_PER_SECOND * MAX_SESSION_CACHE_SECONDS,
    "chart_keys": SOAK_SECONDS // 2,  # One per second, and the count must be stable after half of the run.
    "lock_keys": BUYERS_PER_SECOND * 3 * 3,  # Up to 3 requests per buyer; a release marker has a TTL of 3 s.
}
KEY_CATEGORIES = {b".sessions.": "session_keys", b"tally:": "chart_keys", b"lock:": "lock_keys"}


def run_soak(context: DrillContext) -> Iterator[None]:
    """No fault for ten minutes; resource usage must not grow."""
    yield  # Yield first, so that the recovery limit applies to the whole run.
    samples = []
    for _ in range(SAMPLE_COUNT):
        time.sleep(SOAK_SECONDS / SAMPLE_COUNT)
        samples.append(collect_sample(context.deployment))
    quarter = SAMPLE_COUNT // 4
    periods = samples[quarter : 2 * quarter], samples[-quarter:]  # The first quarter is the warm-up.
    medians = {name: [median(sample[name] for sample in period) for period in periods] for name in samples[0]}
    context.result.figures.update(medians)
    context.result.problems += [
        f"Growing: {name}" for name, values in medians.items() if has_grown(name, *values)
    ]


def has_grown(name: str, early_median: float, late_median: float) -> bool:
    return late_median > MAX_KEY_COUNTS.get(name, early_median) * MAX_GROWTH_FACTOR + MAX_GROWTH_OFFSET


def collect_sample(deployment: Deployment) -> dict[str, int]:
    with create_redis_client(deployment.redis_url) as redis:
        sample = dict.fromkeys([*KEY_CATEGORIES.values(), "other_keys"], 0)
        for key in redis.scan_iter(count=1000):
            sample[next((name for part, name in KEY_CATEGORIES.items() if part in key), "other_keys")] += 1
        sample["redis_connections"] = len(redis.client_list())
    sample["postgresql_processes"] = len(deployment.postgresql.list_processes())  # One per connection.
    services = {f"web_{number}": server for number, server in enumerate(deployment.web_servers, 1)}
    services |= {"worker": deployment.worker, "beat": deployment.beat, "nginx": deployment.nginx}
    for name, service in services.items():
        sample[f"{name}_megabytes"], sample[f"{name}_open_files"] = measure_resources(service)
    sample["redis_megabytes"], _ = measure_resources(deployment.redis)
    return sample


def measure_resources(service: ManagedService) -> tuple[int, int]:
    """Return the resident memory in megabytes, and the number of open file descriptors."""
    memory_bytes = file_count = 0
    for process in service.list_processes():
        with suppress(psutil.NoSuchProcess):
            memory_bytes += process.memory_info().rss
            file_count += process.num_fds()
    return memory_bytes // 1_000_000, file_count
