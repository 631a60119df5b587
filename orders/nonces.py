"""The per-account nonce that each pass carries. The checkout rejects a pass whose nonce is out of date.

The nonce is a keyed hash of the password hash, the e-mail address, the sign-up time and a random salt.
A change of password or address therefore revokes the account's passes however it is made, an account
that reuses an id after a restore has another nonce, and issuing a pass needs no database write.

While an account has not accepted the shop's current terms, its nonce ends in TERMS_PENDING_SUFFIX. So new
terms suspend the passes already issued, and admission detects them without another query.
"""

import secrets
from collections.abc import Iterable
from functools import cache
from hashlib import blake2b

from django.conf import settings
from django.db import connection
from django.utils.crypto import salted_hmac
from msgspec.json import encode

from inventory.sql import IN_IDS, fetch_rows

TERMS_PENDING_SUFFIX = b"-terms"
SELECT_NONCE_SOURCES = """
    SELECT id, password || ' ' || email || ' ' || date_joined || ' '
        || COALESCE((SELECT salt FROM orders_passrevocation WHERE buyer_id = auth_user.id), ''),
        (SELECT 1 FROM shop_shopsettings WHERE terms_version_id IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM shop_termsacceptance WHERE buyer_id = auth_user.id AND version_id = terms_version_id
        ))
    FROM auth_user WHERE is_active AND id {in_ids}
"""
REPLACE_SALTS = """
    INSERT INTO orders_passrevocation (buyer_id, salt) SELECT id, %s FROM auth_user WHERE {condition}
    ON CONFLICT (buyer_id) DO UPDATE SET salt = excluded.salt
"""


def get_nonces(buyer_ids: Iterable[int]) -> dict[int, bytes]:
    """Return each active account's current nonce. Inactive and deleted accounts are omitted."""
    key, rows = get_signing_key(), fetch_rows(SELECT_NONCE_SOURCES, encode(list(buyer_ids)).decode())
    return {
        buyer_id: blake2b(source.encode(), key=key, digest_size=8).hexdigest().encode()
        + (TERMS_PENDING_SUFFIX if is_terms_pending else b"")
        for buyer_id, source, is_terms_pending in rows
    }


def revoke_passes(buyer_ids: Iterable[int]) -> None:
    query = REPLACE_SALTS.format(condition=f"id {IN_IDS[connection.vendor]}")
    with connection.cursor() as cursor:
        cursor.execute(query, [secrets.token_hex(16), encode(list(buyer_ids)).decode()])


def revoke_all_passes() -> None:
    with connection.cursor() as cursor:
        cursor.execute(REPLACE_SALTS.format(condition="TRUE"), [secrets.token_hex(16)])


@cache
def get_signing_key() -> bytes:
    return salted_hmac("orders.nonces", "", settings.SECRET_KEY, algorithm="sha256").digest()
