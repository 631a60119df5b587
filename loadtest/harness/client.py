"""Credentials of test buyers, and a minimal HTTP/1.1 client for loopback servers. Imports no Django.

Requests are prebuilt bytes, because a general-purpose client on the same machine cannot saturate the shop.
"""

import asyncio
import json
import re
from collections.abc import Mapping
from contextlib import closing
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import urlsplit

CSRF_TOKEN = "x" * 32
CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class Response(NamedTuple):
    status: int
    head: bytes
    body: bytes


def get_buyer_id(signed_pass: str) -> int:
    return int(signed_pass.partition(".")[0])


def derive_session_key(signed_pass: str) -> str:
    """Derive the key from the pass, so that a load generator needs only the passes file."""
    return blake2b(signed_pass.encode(), digest_size=16).hexdigest()


def build_session_headers(session_key: str) -> dict[str, str]:
    return {"Cookie": f"sessionid={session_key}; csrftoken={CSRF_TOKEN}", "X-CSRFToken": CSRF_TOKEN}


def build_browser_headers(signed_pass: str) -> dict[str, str]:
    """Build the headers of the session that `factories.create_sessions` stores for `signed_pass`."""
    return build_session_headers(derive_session_key(signed_pass))


def build_bearer_headers(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def build_request(method: str, path: str, headers: Mapping[str, str] = {}, form: str = "") -> bytes:
    lines = [f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", *map(": ".join, headers.items())]
    if form:
        lines += [f"Content-Length: {len(form)}", "Content-Type: application/x-www-form-urlencoded"]
    return "\r\n".join([*lines, "", form]).encode()


def build_purchase_request(slug: str, signed_pass: str, key: str, variant: str = "") -> bytes:
    headers = build_bearer_headers(signed_pass) | {"Idempotency-Key": key}
    if body := json.dumps({"variant": variant}) if variant else "":
        headers |= {"Content-Length": str(len(body)), "Content-Type": "application/json"}
    return build_request("POST", f"/api/sales/{slug}/orders", headers) + body.encode()


async def send_request(
    request: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> Response:
    """Send `request` on an open connection. The response must have a Content-Length header."""
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(CONTENT_LENGTH.findall(head)[0]))
    return Response(int(head.split(maxsplit=2)[1]), head, body)


async def fetch_response(server_url: str, request: bytes) -> Response:
    """Send `request` on a new connection to `server_url`."""
    address = urlsplit(server_url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with closing(writer):
        return await send_request(request, reader, writer)
