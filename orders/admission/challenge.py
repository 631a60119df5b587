"""An ALTCHA proof of work: expensive to solve, cheap to verify, and valid once for one purpose."""

import secrets
import time
from typing import Any

import altcha
from django_redis import get_redis_connection

from orders.nonces import get_signing_key

CHALLENGE_LIFETIME_SECONDS = 10 * 60
ITERATIONS = (
    1000  # PBKDF2 iterations for one counter value. The server derives one key to create a challenge.
)
COUNTER_RANGE = range(1000, 3000)  # The solution is in this range, which bounds the variance of the work.


def create_challenge(purpose: str) -> dict[str, Any]:
    return altcha.create_challenge(
        "PBKDF2/SHA-256",
        ITERATIONS,
        counter=secrets.choice(COUNTER_RANGE),
        expires_at=int(time.time() + CHALLENGE_LIFETIME_SECONDS),
        hmac_secret=derive_secret(purpose),
        hmac_key_secret=derive_secret("solutions"),
    ).to_dict()


def redeem_solution(solution: str, purpose: str) -> bool:
    """Return whether `solution` is the first use of an unexpired challenge that was created for `purpose`.

    Raise RedisError if Redis is unavailable, because reuse cannot be detected then.
    """
    if not altcha.verify_solution(
        solution, derive_secret(purpose), hmac_key_secret=derive_secret("solutions")
    ).verified:
        return False
    # Key by the challenge's nonce, because one solution has many encodings.
    nonce = altcha.Payload.from_base64(solution).challenge.parameters.nonce
    return bool(get_redis_connection().set(f"solved:{nonce}", "", ex=CHALLENGE_LIFETIME_SECONDS, nx=True))


def derive_secret(purpose: str) -> bytes:
    return get_signing_key() + purpose.encode()
