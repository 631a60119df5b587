"""A purchase attempt, and its possible outcomes."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from hashlib import blake2b
from typing import Self

from msgspec import Struct


class PurchaseAttempt(Struct, frozen=True, gc=False):
    number: str
    buyer_id: int
    quantity: int
    price: Decimal | None = None  # The unit price that the buyer saw. None accepts the current price.
    nonce: bytes | None = None  # From the buyer's pass. None if the caller has authenticated the buyer.
    variant: str = ""

    @classmethod
    def from_key(
        cls,
        sale_id: int,
        buyer_id: int,
        key: bytes,
        quantity: int,
        price: Decimal | None = None,
        nonce: bytes | None = None,
        variant: str = "",
    ) -> Self:
        """Derive the order number from the idempotency `key`, so that a retry finds its order."""
        number = blake2b(b"%d:%d:%b" % (sale_id, buyer_id, key), digest_size=16).hexdigest()
        return cls(number, buyer_id, quantity, price, nonce, variant)


class Receipt(Struct, frozen=True, gc=False):
    number: str
    buyer_id: int
    quantity: int
    status: str
    pay_by: datetime
    is_new: bool = False
    variant: str = ""


class Rejection(StrEnum):
    INVALID = "invalid"
    BAD_PASS = "bad_pass"
    NOT_FOUND = "not_found"
    SOLD_OUT = "sold_out"
    LIMIT_REACHED = "limit_reached"
    PRICE_CHANGED = "price_changed"
    NOT_OPEN = "not_open"
    CLOSED = "closed"
    PAUSED = "paused"
    TOO_LARGE = "too_large"
    KEY_REUSED = "key_reused"
    TOO_FAST = "too_fast"
    BUSY = "busy"  # The outcome is unknown: the order may exist. The client retries with the same key.


Outcome = Receipt | Rejection
