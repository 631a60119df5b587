"""Sends the requests in `job.json`, which `run.py` writes, and classifies each response.

A Locust user runs one buyer at a time, and sends all of that buyer's requests concurrently.
"""

import json
import re
import time
from email.message import Message
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from typing import Any

import gevent
from locust import FastHttpUser, task
from locust.exception import StopUser

JOB = json.loads(Path("job.json").read_text())
MAX_RECORDED_CHARACTERS = 200


class Buyer(FastHttpUser):
    host = JOB["origin"]
    insecure = False
    connection_timeout = network_timeout = JOB["timeout_seconds"]
    concurrency = len(JOB["buyers"][0])
    pending_buyers = enumerate(JOB["buyers"], 1)
    unfinished_count = len(JOB["buyers"])

    def on_start(self) -> None:
        # Store no cookies: one buyer's session cookie would identify the next buyer on this connection.
        self.client.cookiejar.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    @task
    def run_next_buyer(self) -> None:
        buyer, requests = next(self.pending_buyers, (0, []))
        if not requests:
            raise StopUser
        gevent.joinall([gevent.spawn(self.send_request, buyer, **request) for request in requests])
        Buyer.unfinished_count -= 1
        if not Buyer.unfinished_count:
            gevent.spawn(self.environment.runner.quit)

    def send_request(self, buyer: int, method: str, url: str, headers: dict[str, str], body: str) -> None:
        data: Any = body.encode()  # Locust sends bytes unchanged, although its annotation omits them.
        sent_at = time.time()
        try:
            response: Any = self.client.request(
                method, url, "purchase", data, headers=headers, allow_redirects=False
            )
            status = response.status_code
            text = decode_body(response) if status else repr(response.error)
        except Exception as error:  # The endpoint is untrusted: any malformed response is one error.
            status, text = 0, repr(error)
        fields = {
            **{"sale": "", "key": "", "buyer": buyer, "sent_at": sent_at, "seconds": time.time() - sent_at},
            **{
                "status": status,
                "code": classify_response(status, text),
                "body": text[:MAX_RECORDED_CHARACTERS],
            },
        }
        with Path("responses.jsonl").open("a") as file:
            file.write(json.dumps(fields) + "\n")


def decode_body(response: Any) -> str:
    """Use the declared charset, or UTF-8. Locust's `response.text` guesses, unreliably for short bodies."""
    header = Message()
    header["Content-Type"] = response.headers.get("content-type", "")
    return str(response.content or b"", header.get_content_charset("utf-8"), "replace")


def classify_response(status: int, body: str) -> str:
    if status in JOB["success_statuses"] and re.search(JOB["success_regex"], body):
        return "accepted"
    return "rejected" if 0 < status < 500 else "error"
