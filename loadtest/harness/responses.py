"""The responses that a load generator received, and their comparison with the stored orders."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct


class RecordedResponse(Struct, frozen=True):
    """One line of the locustfile's `--answers` file."""

    sale: str
    buyer: int
    key: str
    status: int  # 0 if no response arrived.
    code: str  # "ordered", a rejection code, "no_reply", "dropped", or "error" for any other response.
    sent_at: float  # Unix time.
    seconds: float
    number: str | None = None
    body: str = ""  # The start of the body. Only `seckill verify` records it.

    @property
    def received_at(self) -> float:
        return self.sent_at + self.seconds

    @property
    def is_final(self) -> bool:
        """True for a confirmation or a rejection. After any other response the order may or may not exist."""
        return 200 <= self.status < 500 and self.status != 429


@dataclass(frozen=True)
class ResponseLog:
    responses: list[RecordedResponse]

    @property
    def codes(self) -> Counter[str]:
        return Counter(response.code for response in self.responses)

    @property
    def confirmed_orders(self) -> dict[str, int]:
        """The buyer id for each order number in a response."""
        return {response.number: response.buyer for response in self.responses if response.number}

    @property
    def responses_by_buyer(self) -> dict[int, list[RecordedResponse]]:
        groups = defaultdict(list)
        for response in self.responses:
            groups[response.buyer].append(response)
        return dict(groups)

    @property
    def undecided_buyers(self) -> set[int]:
        """The ids of buyers who received no final response."""
        return {each.buyer for each in self.responses} - {
            each.buyer for each in self.responses if each.is_final
        }

    @property
    def started_at(self) -> float:
        return min((response.sent_at for response in self.responses), default=0)

    @property
    def responses_per_second(self) -> float:
        return self._compute_rate(len(self.responses), self.responses)

    @property
    def orders_per_second(self) -> float:
        """Measured from the first request to the last confirmation."""
        return self._compute_rate(
            len(self.confirmed_orders), [each for each in self.responses if each.number]
        )

    def get_latency_seconds(self, percentile: float) -> float:
        """Return the nearest-rank `percentile` (0 to 100) of the response times."""
        seconds = sorted(response.seconds for response in self.responses) or [0]
        return seconds[max(0, math.ceil(len(seconds) * percentile / 100) - 1)]

    def find_mismatches(self, orders: Iterable[tuple[str, int]]) -> list[str]:
        """Compare the responses with `orders`, as (number, buyer id). Assumes one key per buyer."""
        stored_numbers = defaultdict(set)
        for number, buyer_id in orders:
            stored_numbers[buyer_id].add(number)
        responses = self.responses_by_buyer
        return [
            f"Buyer {buyer_id} {mismatch}"
            for buyer_id in sorted(responses.keys() | stored_numbers.keys())
            for mismatch in _find_buyer_mismatches(responses.get(buyer_id, []), stored_numbers[buyer_id])
        ]

    def _compute_rate(self, count: int, responses: list[RecordedResponse]) -> float:
        return count / (max(each.received_at for each in responses) - self.started_at) if responses else 0


def _find_buyer_mismatches(responses: list[RecordedResponse], stored_numbers: set[str]) -> Iterator[str]:
    confirmed_numbers = {response.number for response in responses if response.number}
    for number in sorted(confirmed_numbers - stored_numbers):
        yield f"received a confirmation of order {number}, which is not stored"
    if len(stored_numbers) > 1:
        yield f"has {len(stored_numbers)} orders for one idempotency key"
    if sum(response.status == 201 for response in responses) > 1:
        yield "received HTTP 201 more than once for one idempotency key"
    if not responses:
        yield "has an order, but sent no request for it"
    elif stored_numbers - confirmed_numbers and responses[-1].is_final:
        yield f"received {responses[-1].code}, but has order {min(stored_numbers - confirmed_numbers)}"
    elif confirmed_numbers and responses[-1].is_final and not responses[-1].number:
        first_confirmed_at = min(response.received_at for response in responses if response.number)
        if responses[-1].sent_at > first_confirmed_at:
            yield f"received {responses[-1].code} after a confirmation"
