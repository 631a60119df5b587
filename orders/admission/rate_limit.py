"""Per-buyer rate limits. Each web process counts in memory, so a check costs no round trip."""

import time

MAX_PURCHASES_PER_SECOND = 10
MAX_PASSES_PER_SECOND = 5


class RateLimiter:
    """A fixed window. All counts are discarded when the window ends, which bounds the memory use."""

    def __init__(self, limit: int, seconds: float = 1) -> None:
        self.limit, self.window_seconds = limit, seconds
        self.counts: dict[int, int] = {}
        self.window_ends_at = 0.0

    def allow_request(self, buyer_id: int) -> bool:
        now = time.monotonic()
        if now >= self.window_ends_at:
            self.counts, self.window_ends_at = {}, now + self.window_seconds
        count = self.counts[buyer_id] = self.counts.get(buyer_id, 0) + 1
        return count <= self.limit
