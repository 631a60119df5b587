"""Helpers for purchases over HTTP and for concurrent calls."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.db import connection

from orders.admission.passes import issue_pass


def post_order(client, sale, buyer, key="key", **request):
    headers = {"Authorization": f"Bearer {issue_pass(sale.pk, buyer.pk)}", "Idempotency-Key": key}
    return client.post(f"/api/sales/{sale.slug}/orders", headers=headers, **request)


def buy_with_retries(*arguments, **request):
    """Retry as a browser does, until the response is neither 429 nor 503."""
    deadline = time.monotonic() + 60
    while (response := post_order(*arguments, **request)).status_code in (429, 503):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return response


def run_concurrently(*calls):
    """Run each call in its own thread, released by one barrier, and return the results."""
    start = Barrier(len(calls))

    def run_call(call):
        start.wait()
        try:
            return call()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run_call, calls))


def run_coroutine(coroutine):
    """Use a new thread, because Playwright may keep an event loop running in this one."""
    return run_concurrently(lambda: asyncio.run(asyncio.wait_for(coroutine, 60)))[0]


def get_problem(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.status_code, response.json()["code"]
