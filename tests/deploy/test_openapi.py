"""Schemathesis sends valid and invalid requests, made from the description, at a real web server."""

import os
from collections import Counter
from datetime import timedelta

import pytest
import schemathesis
from django.test import Client
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from loadtest.harness.servers import run_web_server
from orders.admission.passes import issue_pass
from seckill.api.routes import ApiRouter
from seckill.http.responses import PROBLEMS
from tests.deploy.compose import ROOT

DESCRIPTION = schemathesis.openapi.from_path(ROOT / "docs/openapi.yaml")
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
# The statuses that each operation must return, so that a run cannot pass on 401 responses alone.
EXPECTED_STATUSES = {
    "GET /api/sales/{slug}": {200, 404},
    "POST /api/sales/{slug}/pass": {200, 202, 401, 403, 404},
    "GET /api/sales/{slug}/me": {200, 401, 404},
    "GET /api/sales/{slug}/room": {202, 401, 404},
    "POST /api/sales/{slug}/orders": {201, 400, 401, 404, 409},
    "POST /payments/stripe/webhook": {400},
    "GET /healthz": {200},
    "GET /readyz": {200},
    "GET /metrics": {200, 401},
}
CSRF = "x" * 32
UNKNOWN_SESSION_HEADERS = {"Cookie": f"sessionid={CSRF}; csrftoken={CSRF}", "X-CSRFToken": CSRF}


def test_description_covers_every_api_route_and_error_code():
    described = DESCRIPTION.raw_schema
    assert {f"/api/sales/{{slug}}{ending}" for ending in ApiRouter(None).routes} <= described["paths"].keys()
    assert {*described["components"]["schemas"]["Problem"]["properties"]["code"]["enum"]} == {*PROBLEMS}
    assert {each.ok().label for each in DESCRIPTION.get_all_operations()} == EXPECTED_STATUSES.keys()


@pytest.fixture(scope="module")
def server(django_db_setup):
    keys = {
        "STRIPE_SECRET_KEY": "sk_test",
        "STRIPE_WEBHOOK_SECRET": "whsec",
        "SECKILL_METRICS_TOKEN": "token",
    }
    with run_web_server({**os.environ, **keys, "STRIPE_API_BASE": "http://127.0.0.1:0"}) as server:
        yield server


@pytest.fixture
def sales(make_sale):
    later = timezone.now() + timedelta(minutes=30)
    room = make_sale(waiting_room=True, opens_at=later)
    return [make_sale(1000, limit_per_buyer=5), make_sale(challenge=True), room]


@pytest.fixture
def make_credentials(server, make_buyer):
    """Return a new buyer's headers for this route and sale."""

    def make(label, sale):
        buyer, client = make_buyer(), Client()
        client.force_login(buyer)
        session = {"Cookie": f"sessionid={client.session.session_key}; csrftoken={CSRF}", "X-CSRFToken": CSRF}
        if label.endswith("/room"):
            case = DESCRIPTION["/api/sales/{slug}/pass"]["POST"].Case(path_parameters={"slug": sale.slug})
            return {"Authorization": f"Bearer {case.call(server.url, headers=session).json().get('ticket')}"}
        bearer = "token" if label.endswith("/metrics") else issue_pass(sale.pk, buyer.pk)
        return {"Authorization": f"Bearer {bearer}", **session}

    return make


@pytest.mark.full
@pytest.mark.parametrize("label", EXPECTED_STATUSES)
def test_generated_requests_get_only_described_responses(label, server, sales, make_credentials):
    method, path = label.split()
    operation, seen = DESCRIPTION[path][method], Counter()
    modes = list(GenerationMode) if "{slug}" in path or method == "POST" else [GenerationMode.POSITIVE]

    def send_case(case, sale, headers):
        if sale and "{slug}" in path:
            case.path_parameters = {"slug": sale.slug}
        if sale and headers is None:
            headers = make_credentials(label, sale)
        response = case.call(server.url, headers=headers, allow_redirects=False)
        case.validate_response(response, checks=CHECKS)
        seen[response.status_code] += 1

    # Enumerate the sales and make_credentials. Random ones could miss some of EXPECTED_STATUSES.
    combinations = [
        *((sale, None) for sale in sales),
        (None, {}),
        (sales[0], {}),
        (sales[0], UNKNOWN_SESSION_HEADERS),
    ]
    for mode in modes:

        @given(operation.as_strategy(generation_mode=mode))
        @settings(max_examples=20, suppress_health_check=list(HealthCheck))
        def send_with_each_credential(case):
            slug = case.path_parameters
            for sale, headers in combinations:
                case.path_parameters = slug
                send_case(case, sale, headers)

        send_with_each_credential()
    assert EXPECTED_STATUSES[label] <= seen.keys(), seen
