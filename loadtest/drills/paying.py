"""A locustfile whose buyers order and then pay once, twice, late or never.

Buyers arrive at BUYERS_PER_SECOND. After SIGUSR1 the rest arrive at once, and retry until sold out.
"""

import random
import signal
import time
from typing import Any
from uuid import uuid4

import gevent
from gevent.event import Event
from gevent.lock import Semaphore

from loadtest import locustfile
from loadtest.drills.constants import BUYERS_PER_SECOND, CHARGED, PAGE_REQUEST
from loadtest.harness.client import build_browser_headers
from loadtest.locustfile import RETRYABLE_STATUSES, BuyerPlan, sleep_with_jitter

# The outcomes that a buyer submits to the demo provider, one per payment, and the percentage of such buyers.
PAYMENT_WEIGHTS = {("succeed",): 85, (): 5, ("late",): 5, ("succeed", "succeed"): 5}
SECOND_KEY_FRACTION = 0.2  # These buyers request a second unit under another key, to test the limit.


class PayingBuyer(locustfile.Buyer):
    rng, arrival_lock, burst_started, sold_out = random.Random(0), Semaphore(), Event(), Event()

    def run_plan(self, plan: BuyerPlan) -> None:
        with self.arrival_lock:
            self.burst_started.wait(1 / BUYERS_PER_SECOND)
        keys = [uuid4().hex] * plan.request_count + [uuid4().hex] * (self.rng.random() < SECOND_KEY_FRACTION)
        while not self.sold_out.is_set():
            greenlets = [gevent.spawn(self.purchase_with_retry, plan, key) for key in keys]
            responses = [greenlet.get() for greenlet in greenlets]
            for number in {response["number"] for response in responses if "number" in response}:
                self.pay_order(plan, number)
            if any(response["code"] != "sold_out" for response in responses):
                return
            while (
                state := self.request_page(plan, "GET", f"/api/sales/{plan.sale}").json()["state"]
            ) == "all_held":
                sleep_with_jitter()
            if state == "sold_out":
                self.sold_out.set()

    def purchase_with_retry(self, plan: BuyerPlan, key: str) -> dict[str, Any]:
        while (response := self.send_purchase(plan, key))["status"] in RETRYABLE_STATUSES:
            sleep_with_jitter()
        return response

    def pay_order(self, plan: BuyerPlan, number: str) -> None:
        outcomes: tuple[str, ...] = ("succeed",)
        if not self.burst_started.is_set():
            [outcomes] = self.rng.choices(list(PAYMENT_WEIGHTS), list(PAYMENT_WEIGHTS.values()))
        redirects = [self.request_page(plan, "POST", f"/orders/{number}/pay/") for _ in outcomes]
        for redirect, outcome in zip(redirects, outcomes, strict=True):
            if (path := redirect.headers.get("location", "")).startswith("/payments/"):
                self.request_page(plan, "POST", path, outcome=outcome)
                key = path.split("/")[2]
                self.record_response(plan, time.time(), sale=PAGE_REQUEST, key=key, status=200, code=CHARGED)

    def request_page(self, plan: BuyerPlan, method: str, path: str, **form: str) -> Any:
        """Repeat the request until its status is not in RETRYABLE_STATUSES."""
        while True:
            sent_at, headers = time.time(), build_browser_headers(plan.signed_pass)
            response: Any = self.client.request(
                method, path, "page", form, headers=headers, allow_redirects=False
            )
            status = response.status_code
            code = "signed_out" if status == 302 and "login" in response.headers["location"] else "page"
            self.record_response(plan, sent_at, sale=PAGE_REQUEST, key=path, status=status, code=code)
            if status not in RETRYABLE_STATUSES:
                return response
            sleep_with_jitter()


gevent.signal_handler(signal.SIGUSR1, PayingBuyer.burst_started.set)
