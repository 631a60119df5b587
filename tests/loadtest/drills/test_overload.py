import pytest

from loadtest.drills.constants import CHARGED
from loadtest.drills.overload import count_outcomes, find_overload_problems
from loadtest.harness.responses import RecordedResponse, ResponseLog


def find_problems(statuses, paid_at):
    flood = [
        RecordedResponse("sale", 1, "key", each, "flood", 10, 1, "n" if each == 201 else None)
        for each in statuses
    ]
    payments = [RecordedResponse("sale", 2, "key", 200, CHARGED, paid_at, 0)] * 5
    return list(find_overload_problems(count_outcomes(ResponseLog(flood), ResponseLog(payments))))


def test_tenfold_flood_passes_if_shed_while_payments_succeed():
    assert find_problems([201] + [503] * 9, paid_at=12) == []


@pytest.mark.parametrize(
    ("statuses", "paid_at", "problem"),
    [
        ([201] + [503] * 8, 12, "Not a tenfold overload"),
        ([201] + [0] * 9, 12, "Less than half of the flood was shed with HTTP 503"),
        ([503] * 10, 12, "The flood created no order"),
        ([201] + [503] * 9, 9, "Fewer than 5 payments succeeded during the flood"),
        ([201] + [503] * 9, 16, "Fewer than 5 payments succeeded during the flood"),
    ],
)
def test_each_overload_problem_is_reported(statuses, paid_at, problem):
    assert find_problems(statuses, paid_at) == [problem]
