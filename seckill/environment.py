"""Parse the settings' environment variables. No error message quotes a URL, which can hold a password."""

import os
import re
import warnings
from collections.abc import Callable
from ipaddress import ip_network
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured

ParsedT = TypeVar("ParsedT")

URL_PATTERN = re.compile(r"[a-zA-Z][a-zA-Z0-9+]*://(?P<authority>[^/?]*)(?P<rest>.*)", re.DOTALL)
CREDENTIAL_PARAMETER_PATTERN = re.compile(r"[?&](user|password|sentinel_password)=[^&]*")


def read_url(name: str, parse: Callable[[str], ParsedT], default: str = "") -> ParsedT:
    """Return `parse(url)` for the variable `name`, or `parse(default)` if it is unset or empty."""
    if not (url := os.environ.get(name, "").strip()):
        return parse(default)
    error = ImproperlyConfigured(
        f"{name} is not a valid URL. Write scheme://user:password@host:port, and percent-encode special"
        " characters in the user and password: / as %2F, ? as %3F, # as %23, @ as %40, [ as %5B, ] as %5D."
    )
    match = URL_PATTERN.fullmatch(url)
    # An unescaped / or ? ends the authority early. Part of the password would then become the host,
    # port or path, which connection errors print.
    if not match or (match["authority"] and "@" in CREDENTIAL_PARAMETER_PATTERN.sub("", match["rest"])):
        raise error
    try:
        with warnings.catch_warnings(action="ignore"):  # django-environ's warnings quote the URL.
            return parse(url)
    except ValueError:
        pass
    raise error  # Outside the except block, so that the ValueError's message is not chained.


def read_list(name: str) -> list[str]:
    """Split the variable `name` at commas and whitespace."""
    return os.environ.get(name, "").replace(",", " ").split()


def read_networks(name: str) -> list[str]:
    """Return CIDR networks with the host bits cleared. Granian silently ignores any other notation."""
    try:
        return [str(ip_network(entry, strict=False)) for entry in read_list(name)]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name}: {error}. Write 10.0.0.5 or 10.0.0.0/24.") from None
