"""An end-to-end benchmark: sign in, open the sale page, get a pass, order and pay."""

import random
from functools import partial
from urllib.parse import urljoin
from uuid import uuid4

import requests
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from msgspec.structs import replace

from loadtest.bench.context import BenchContext, create_sale
from loadtest.bench.figure import BenchmarkError, Figure
from loadtest.bench.timer import measure_memory_mb, time_repeatedly
from orders.models import OrderStatus

ACCOUNT_COUNT = 500
PASSWORD = "a password for benchmarks"
ADDRESS = {
    "name": "Ada",
    "address": "1 Hauptstraße",
    "city": "Berlin",
    "postal_code": "10115",
    "country": "DE",
}


def measure_journeys(context: BenchContext) -> Figure:
    sale, password_hash = create_sale(), make_password(PASSWORD)
    emails = [f"{sale.slug}-{index}@example.com" for index in range(ACCOUNT_COUNT)]
    User.objects.bulk_create(User(username=email, email=email, password=password_hash) for email in emails)
    action = partial(run_journey, context.web.url, sale.slug, emails)
    figure = time_repeatedly(action, context.job.seconds, context.job.worker_count)
    if (statuses := set(sale.orders.values_list("status", flat=True))) != {OrderStatus.PAID}:
        raise BenchmarkError(f"Expected only paid orders, but their statuses are {statuses}")
    return replace(figure, memory_mb=measure_memory_mb(context.web.process))


def run_journey(base_url: str, slug: str, emails: list[str]) -> None:
    session = requests.Session()
    session.trust_env = False  # Ignore HTTP_PROXY, because the shop is on loopback.

    def send_request(
        method: str, path: str, form: dict[str, str] | None = None, **headers: str
    ) -> requests.Response:
        headers["X-CSRFToken"] = session.cookies.get("csrftoken") or ""
        try:
            response = session.request(
                method, urljoin(base_url, path), data=form, headers=headers, timeout=60
            )
            response.raise_for_status()
        except requests.RequestException as error:
            raise BenchmarkError(f"{path}: {error}") from None
        return response

    with session:
        send_request("GET", "/accounts/login/")
        credentials = {"login": random.choice(emails), "password": PASSWORD}
        send_request("POST", f"/accounts/login/?next=/sales/{slug}/", credentials)
        signed_pass = send_request("POST", f"/api/sales/{slug}/pass").json()["pass"]
        headers = {"Authorization": f"Bearer {signed_pass}", "Idempotency-Key": uuid4().hex}
        number = send_request("POST", f"/api/sales/{slug}/orders", None, **headers).json()["number"]
        send_request("GET", f"/orders/{number}/")
        send_request("POST", f"/orders/{number}/", ADDRESS)
        send_request("POST", send_request("POST", f"/orders/{number}/pay/").url, {"outcome": "succeed"})
