import pytest

from loadtest.harness.responses import RecordedResponse, ResponseLog

CODES = {0: "no_reply", 200: "ordered", 201: "ordered", 409: "sold_out", 503: "busy"}


def build_responses(*statuses, buyer=1):
    """Build one response per second, each with a latency of 0.5 s."""
    return [
        RecordedResponse(
            "sale", buyer, "key", status, CODES[status], sent_at, 0.5, "n1" if status in (200, 201) else None
        )
        for sent_at, status in enumerate(statuses)
    ]


@pytest.mark.parametrize(
    ("statuses", "stored"),
    [([201], ["n1"]), ([409], []), ([503], []), ([503], ["n1"]), ([0, 200], ["n1"]), ([0, 409], [])],
)
def test_consistent_responses_have_no_mismatches(statuses, stored):
    assert ResponseLog(build_responses(*statuses)).find_mismatches((number, 1) for number in stored) == []


@pytest.mark.parametrize(
    ("statuses", "stored", "mismatch"),
    [
        ([201], [], "received a confirmation of order n1, which is not stored"),
        ([503, 409], ["n1"], "received sold_out, but has order n1"),
        ([503], ["n1", "n2"], "has 2 orders for one idempotency key"),
        ([201, 201], ["n1"], "received HTTP 201 more than once for one idempotency key"),
        ([201, 409], ["n1"], "received sold_out after a confirmation"),
        ([], ["n1"], "has an order, but sent no request for it"),
    ],
)
def test_inconsistent_response_is_reported(statuses, stored, mismatch):
    assert ResponseLog(build_responses(*statuses)).find_mismatches((number, 1) for number in stored) == [
        f"Buyer 1 {mismatch}"
    ]


def test_order_rate_counts_each_order_once_until_last_confirmation():
    log = ResponseLog(build_responses(201, 200) + build_responses(503, 0, 503, 503, buyer=2))
    assert log.orders_per_second == 1 / 1.5
    assert log.responses_per_second == 6 / 3.5
    assert log.undecided_buyers == {2}


def test_latency_percentile_uses_nearest_rank():
    log = ResponseLog([RecordedResponse("sale", n, "key", 409, "sold_out", 0, n) for n in range(1, 201)])
    assert [log.get_latency_seconds(percentile) for percentile in (50, 99, 100)] == [100, 198, 200]
