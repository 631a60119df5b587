"""Distinct buyers who start simultaneously and each request one unit, of a variant if the sale has any.

    seckill passes SALE --buyers 1000 > passes.txt
    locust -f loadtest/locustfile.py --host http://127.0.0.1:8000 --sale SALE --passes passes.txt

A Locust user is one connection, which runs one buyer at a time until none is left. Only the master reads the
passes, and it sends each to one worker. Import this file only under Locust, which monkey-patches the process.
"""

import json
import logging
import random
import time
import uuid
from argparse import ArgumentParser
from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, count, cycle
from pathlib import Path
from typing import Any, NamedTuple

import gevent
import requests
from flask import request
from gevent.queue import Queue
from locust import FastHttpUser, events, task
from locust.runners import MasterRunner, WorkerRunner

RETRYABLE_STATUSES = {0, 429, 502, 503, 504}  # The outcome is unknown. 0 means that no response arrived.
DROPPED_RESPONSE: dict[str, Any] = {"status": 0, "code": "dropped"}
DEFAULT_USER_COUNT = 40  # Locust's own default is 1 user, which cannot cause a race.
RESULT_BANNER = b"""
<div id="sale-result" role="status" style="position: sticky; top: 0; z-index: 2000; padding: 12px;
  font: 600 20px system-ui; text-align: center; color: white; background: #424a53">&nbsp;</div>
<script>
  setInterval(async () => {
    const { text, oversold } = await (await fetch("sale-result")).json();
    const banner = document.getElementById("sale-result");
    if (banner.textContent !== text) banner.textContent = text;
    banner.style.background = oversold ? "#b42318" : "#424a53";
  }, 500);
</script>
"""


@events.init_command_line_parser.add_listener  # type: ignore[untyped-decorator]
def add_options(parser: ArgumentParser) -> None:
    parser.set_defaults(num_users=DEFAULT_USER_COUNT, spawn_rate=DEFAULT_USER_COUNT)
    add = parser.add_argument_group("Buyers").add_argument
    add(
        "--passes",
        default="passes.txt",
        help="A file with one line per buyer (PASS or SALE PASS), or a URL that returns one on each POST",
    )
    add("--sale", default="", help="The sale's slug, for lines without one")
    add("--answers", default="", help="A file to which each response is appended, as a line of JSON")
    add("--rate", type=float, default=0.0, help="Buyers per second; 0 is unthrottled")
    add("--retry-for", type=float, default=0.0, help="Seconds from the start during which buyers retry")
    add(
        "--double-click", type=float, default=0.0, help="The fraction of buyers who send two requests at once"
    )
    add(
        "--drop-reply",
        type=float,
        default=0.0,
        help="The fraction of buyers who discard their first response",
    )


class BuyerPlan(NamedTuple):
    sale: str
    signed_pass: str
    delay_seconds: float
    request_count: int
    drops_response: bool
    variant: str = ""


def load_plans(options: Any) -> list[BuyerPlan]:
    if options.passes.startswith(("http://", "https://")):
        text = send_setup_request("POST", options.passes).text
    else:
        text = Path(options.passes).read_text()
    rng, plans = random.Random(0), list[BuyerPlan]()
    for fields in filter(None, map(str.split, text.splitlines())):
        sale, signed_pass = [options.sale, *fields][-2:]
        if not sale or not signed_pass.partition(".")[0].isdecimal():
            raise ValueError("each line must be SALE PASS, or a pass for the sale that --sale names")
        delay_seconds = len(plans) / options.rate if options.rate else 0
        request_count = 2 if rng.random() < options.double_click else 1
        plans.append(
            BuyerPlan(sale, signed_pass, delay_seconds, request_count, rng.random() < options.drop_reply)
        )
    if not plans:
        raise ValueError("it is empty")
    return plans


def assign_variants(plans: list[BuyerPlan], host: str) -> None:
    """Divide each sale's buyers in proportion to its variants' units, so that enough buyers sell out all."""
    indexes_by_sale = defaultdict(list)
    for index, plan in enumerate(plans):
        indexes_by_sale[plan.sale].append(index)
    for sale, indexes in indexes_by_sale.items():
        try:
            variants = send_setup_request("GET", f"{host}/api/sales/{sale}").json()["variants"]
        except OSError as error:  # A load may start during an outage.
            logging.warning("Cannot read the variants of %s, so its buyers send none: %s", sale, error)
            continue
        bounds = list(accumulate(variant["units_left"] for variant in variants))
        random.Random(0).shuffle(indexes)
        for rank, index in enumerate(indexes):
            variant = variants[bisect_left(bounds, min(rank * bounds[-1] // len(indexes) + 1, bounds[-1]))]
            plans[index] = plans[index]._replace(variant=variant["name"])


def send_setup_request(method: str, url: str) -> requests.Response:
    """Send a request that is excluded from Locust's statistics."""
    with requests.Session() as session:
        session.trust_env = False  # Ignore proxy variables, as FastHttpUser does.
        response = session.request(method, url, timeout=60)
    response.raise_for_status()
    return response


class PassDistributor:
    """Runs on the master. Distributes the buyers when all users have connected, and stops after the last."""

    def __init__(self, environment: Any) -> None:
        self.environment, self.runner = environment, environment.runner
        self.reset_state()
        environment.events.test_start.add_listener(self.reset_state)
        self.runner.register_message("user_connected", self.on_user_connected)
        self.runner.register_message("response_received", self.on_response_received)
        self.runner.register_message("buyer_finished", self.on_buyer_finished)

    def reset_state(self, **_: object) -> None:
        self.worker_ids: list[str] = []  # One item per connected user.
        self.order_numbers: set[str] = set()
        self.units: int | None = None
        self.pending_count, self.error = 0, ""

    def on_user_connected(self, msg: Any, **_: object) -> None:
        self.worker_ids.append(msg.node_id)
        if len(self.worker_ids) != self.runner.target_user_count or self.pending_count:
            return
        options = self.environment.parsed_options
        try:
            plans = load_plans(options)
            host = self.environment.host.split(",")[0].rstrip("/")
            assign_variants(plans, host)
            if self.environment.web_ui:
                urls = {f"{host}/api/sales/{plan.sale}" for plan in plans}
                self.units = sum(send_setup_request("GET", url).json()["units_left"] for url in urls)
        except (OSError, ValueError) as error:
            self.error = f"Cannot use {options.passes}: {error}"
            logging.error(self.error)
            self.environment.process_exit_code = 2
            self.stop_test()
            return
        self.pending_count, plans_by_worker = len(plans), defaultdict(list)
        for worker_id, plan in zip(cycle(self.worker_ids), plans):
            plans_by_worker[worker_id].append(plan)
        for worker_id, worker_plans in plans_by_worker.items():
            self.runner.send_message("plans_assigned", worker_plans, worker_id)

    def on_response_received(self, msg: Any, **_: object) -> None:
        if number := msg.data.get("number"):
            self.order_numbers.add(number)
        if path := self.environment.parsed_options.answers:
            with Path(path).open("a") as file:
                file.write(json.dumps(msg.data) + "\n")

    def on_buyer_finished(self, **_: object) -> None:
        self.pending_count -= 1
        if not self.pending_count:
            self.stop_test()

    def stop_test(self) -> None:
        gevent.spawn(self.runner.stop if self.environment.web_ui else self.runner.quit)

    def get_sale_result(self) -> dict[str, object]:
        if self.units is None:
            return {"text": self.error or "Start a test to see the units sold.", "oversold": False}
        excess = len(self.order_numbers) - self.units
        verdict = f"oversold by {excess}" if excess > 0 else f"{-excess} left" if excess else "exact"
        if not self.units and not excess:
            verdict = "the sale was already sold out"
        return {
            "text": f"Sold {len(self.order_numbers)} of {self.units} units: {verdict}",
            "oversold": excess > 0,
        }


def inject_result_banner(response: Any) -> Any:
    if request.endpoint == "locust.index":
        response.data = response.data.replace(b"<body>", b"<body>" + RESULT_BANNER, 1)
    return response


@events.init.add_listener  # type: ignore[untyped-decorator]
def register_handlers(environment: Any, **_: object) -> None:
    if not isinstance(environment.runner, WorkerRunner):
        distributor = PassDistributor(environment)
        if web_ui := environment.web_ui:
            view = web_ui.auth_required_if_enabled(distributor.get_sale_result)
            web_ui.app.add_url_rule(f"{environment.parsed_options.web_base_path}/sale-result", view_func=view)
            web_ui.app.after_request(inject_result_banner)
    if not isinstance(environment.runner, MasterRunner):
        environment.runner.register_message("plans_assigned", Buyer.on_plans_assigned)
        environment.events.test_stop.add_listener(lambda **_: setattr(Buyer, "plans", Queue()))


class Buyer(FastHttpUser):
    insecure = False
    plans = Queue()
    started_at = 0.0
    user_indexes = count()

    def __init__(self, environment: Any) -> None:
        hosts = str(self.host).split(",")  # Users are assigned to the servers round-robin.
        self.host = hosts[next(self.user_indexes) % len(hosts)].rstrip("/")
        super().__init__(environment)
        self.options, self.send_message = environment.parsed_options, environment.runner.send_message

    @classmethod
    def on_plans_assigned(cls, msg: Any, **_: object) -> None:
        cls.started_at = time.monotonic()
        for fields in msg.data:
            cls.plans.put(BuyerPlan(*fields))

    def on_start(self) -> None:
        self.client.get("/healthz", name="connect")
        self.send_message("user_connected")

    @task
    def run_next_buyer(self) -> None:
        plan = self.plans.get()
        gevent.sleep(max(0, self.started_at + plan.delay_seconds - time.monotonic()))
        try:
            self.run_plan(plan)
        finally:
            self.send_message("buyer_finished")

    def run_plan(self, plan: BuyerPlan) -> None:
        key, retry_deadline = uuid.uuid4().hex, self.started_at + self.options.retry_for
        duplicates = [
            gevent.spawn(self.send_purchase, plan, key, plan.drops_response)
            for _ in range(plan.request_count - 1)
        ]
        response = self.send_purchase(plan, key, plan.drops_response)
        gevent.joinall(duplicates, raise_error=True)
        if plan.drops_response:
            response = self.send_purchase(plan, key)
        while response["status"] in RETRYABLE_STATUSES and time.monotonic() < retry_deadline:
            sleep_with_jitter()
            response = self.send_purchase(plan, key)

    def send_purchase(self, plan: BuyerPlan, key: str, drop_response: bool = False) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {plan.signed_pass}", "Idempotency-Key": key}
        sent_at, url = time.time(), f"/api/sales/{plan.sale}/orders"
        body = {"variant": plan.variant} if plan.variant else None
        with self.client.post(url, headers=headers, json=body, catch_response=True) as response:
            fields = DROPPED_RESPONSE if drop_response else parse_response(response)
            response.request_meta["name"] = fields["code"]
            if fields["status"] == 409:  # A rejection is a correct response, not a failure.
                response.success()
        self.record_response(plan, sent_at, sale=plan.sale, key=key, **fields)
        return fields

    def record_response(self, plan: BuyerPlan, sent_at: float, **fields: object) -> None:
        buyer_id, seconds = int(plan.signed_pass.partition(".")[0]), time.time() - sent_at
        self.send_message(
            "response_received", fields | {"buyer": buyer_id, "sent_at": sent_at, "seconds": seconds}
        )


def sleep_with_jitter() -> None:
    gevent.sleep(random.uniform(0.1, 0.4))


def parse_response(response: Any) -> dict[str, Any]:
    status = response.status_code
    try:
        body = json.loads(response.content)
        if status in (200, 201):
            return {"status": status, "code": "ordered", "number": body["number"]}
        return {"status": status, "code": body["code"]}
    except (TypeError, ValueError, KeyError):  # A proxy's error page, or a truncated response.
        return {"status": status, "code": "error"} if status >= 300 else {"status": 0, "code": "no_reply"}
