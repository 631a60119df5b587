"""The Python interface to `locustfile.py`: runs it against a shop and records every response.

with Crowd([url], {"kettle": passes}, retry_for=30).run_in_background() as run:
    run.wait_until(lambda log: len(log.confirmed_orders) >= 100, "100 orders")
    ...  # Inject a fault.
    log = run.wait_for_completion()
log.find_mismatches(sale.orders.values_list("number", "buyer"))
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from loadtest.harness.locust_process import LocustRun, run_locust
from loadtest.harness.responses import ResponseLog
from seckill.ops.processes import find_free_port

LOCUSTFILE = Path(__file__).with_name("locustfile.py")


@dataclass(frozen=True)
class Crowd:
    urls: Sequence[str]  # Connections are assigned to these servers round-robin.
    passes: Mapping[str, Sequence[str]]  # By sale slug. Each pass is one buyer, who requests one unit.
    at_once: int = 100  # The number of connections. Each sends the requests of one buyer at a time.
    rate: float = 0  # Buyers per second; 0 is unthrottled.
    retry_for: float = 0  # Seconds from the start during which an unknown outcome is retried with its key.
    double_click: float = 0  # The fraction of buyers who send two concurrent requests with one key.
    drop_reply: float = 0  # The fraction of buyers who discard their first response and retry.
    workers: int = 0  # Worker processes for Locust's distributed mode; 0 runs a single process.
    locustfile: Path = LOCUSTFILE

    def run(self, seconds: float = 120) -> ResponseLog:
        with self.run_in_background() as run:
            return run.wait_for_completion(seconds)

    def format_pass_lines(self) -> list[str]:
        """Return one `SALE PASS` line per buyer, interleaving the sales."""
        lines_by_sale = ([f"{slug} {each}\n" for each in passes] for slug, passes in self.passes.items())
        return list(filter(None, chain.from_iterable(zip_longest(*lines_by_sale))))

    def run_in_background(self) -> AbstractContextManager[LocustRun]:
        lines = self.format_pass_lines()
        options = [
            *("--host", ",".join(self.urls), "--answers", "responses.jsonl"),
            *("--rate", self.rate, "--retry-for", self.retry_for),
            *("--double-click", self.double_click, "--drop-reply", self.drop_reply),
        ]
        if self.workers:
            port = find_free_port()
            options += ["--processes", self.workers, "--master-bind-host", "127.0.0.1"]
            options += ["--master-bind-port", port, "--master-port", port]
        user_count = max(1, min(self.at_once, len(lines)))
        return run_locust(self.locustfile, user_count, options, {"passes.txt": "".join(lines)})
