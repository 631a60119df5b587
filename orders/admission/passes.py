"""A pass is a signed token that lets one buyer order from one sale until it expires.

Verifying the signature needs no I/O. The checkout compares the nonce in the batch's own buyer query.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from hmac import compare_digest

from orders.nonces import get_nonces, get_signing_key

PASS_LIFETIME_SECONDS = 15 * 60


@dataclass(frozen=True)
class Pass:
    token: str
    expires_in: int


def sign_pass(sale_id: int, buyer_id: int, nonce: bytes, lifetime: float = PASS_LIFETIME_SECONDS) -> str:
    claims = b"%d.%d.%b" % (buyer_id, time.time() + lifetime, nonce)
    return (claims + b"." + compute_signature(sale_id, claims)).decode()


def issue_passes(
    sale_id: int, buyer_ids: Iterable[int], lifetime: float = PASS_LIFETIME_SECONDS
) -> list[str]:
    """Return a pass for each of `buyer_ids`, which must be active accounts, with one query."""
    nonces = get_nonces(buyer_ids := list(buyer_ids))
    return [sign_pass(sale_id, buyer_id, nonces[buyer_id], lifetime) for buyer_id in buyer_ids]


def issue_pass(sale_id: int, buyer_id: int, lifetime: float = PASS_LIFETIME_SECONDS) -> str:
    return issue_passes(sale_id, [buyer_id], lifetime)[0]


def verify_pass(sale_id: int, token: bytes) -> tuple[int, bytes] | None:
    """Return the buyer's id and nonce, or None if `token` is forged, expired or for another sale."""
    claims, _, signature = token.rpartition(b".")
    if not compare_digest(signature, compute_signature(sale_id, claims)):
        return None
    buyer_id, expires_at, nonce = claims.split(b".")
    return (int(buyer_id), nonce) if time.time() < int(expires_at) else None


def compute_signature(sale_id: int, claims: bytes) -> bytes:
    return blake2b(b"%d.%b" % (sale_id, claims), key=get_signing_key(), digest_size=16).hexdigest().encode()
