"""Lock URL parsing. No error message includes the URL, which may contain a password."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

Address = tuple[str, int]

DEFAULT_PORTS = {
    "redis": 6379,
    "rediss": 6379,
    "unix": 0,
    "redis+sentinel": 26379,
    "redis+cluster": 6379,
    "redlock": 6379,
    "zookeeper": 2181,
    "consul": 8500,
}


@dataclass(frozen=True)
class Url:
    scheme: str
    addresses: list[Address]
    path: str
    username: str | None
    password: str | None = field(repr=False)
    options: dict[str, str] = field(repr=False)

    def validate_options(self, allowed: Collection[str]) -> None:
        if unknown := sorted(self.options.keys() - allowed):
            raise ValueError(f"A {self.scheme} URL has no option {unknown[0]!r}; it takes {sorted(allowed)}")

    def get_number(self, option: str, default: float) -> float:
        try:
            value = float(self.options.get(option, default))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise ValueError(f"The URL option {option} must be a non-negative number")
        return value

    def get_flag(self, option: str, default: bool = False) -> bool:
        value = self.options.get(option, str(default)).lower()
        if value not in ("true", "false"):
            raise ValueError(f"The URL option {option} must be true or false")
        return value == "true"


def parse_url(url: str) -> Url:
    scheme, separator, rest = url.partition("://")
    if not separator or scheme not in DEFAULT_PORTS:
        cause = f"Unknown scheme {scheme!r}" if separator else "The URL has no scheme"
        raise ValueError(f"{cause}: use one of {', '.join(DEFAULT_PORTS)}")
    # urlsplit accepts only one host, so extract the host list first.
    end = min((rest.index(delimiter) for delimiter in "/?" if delimiter in rest), default=len(rest))
    credentials, _, hosts = rest[:end].rpartition("@")
    username, _, password = credentials.partition(":")
    path, _, query = rest[end:].partition("?")
    addresses = [] if scheme == "unix" else [_parse_address(host, scheme) for host in hosts.split(",")]
    if scheme == "unix" and (hosts or not path):
        raise ValueError("A unix URL names a socket by its full path: unix:///run/redis.sock")
    if len(addresses) > 1 and scheme in ("redis", "rediss", "consul"):
        raise ValueError(f"A {scheme} URL names one server")
    options = dict(parse_qsl(query, keep_blank_values=True))
    return Url(
        scheme, addresses, unquote(path), unquote(username) or None, unquote(password) or None, options
    )


def _parse_address(host: str, scheme: str) -> Address:
    try:
        parts = urlsplit(f"//{host}")
        if parts.hostname:
            return parts.hostname, parts.port or DEFAULT_PORTS[scheme]
    except ValueError:
        pass
    raise ValueError(f"A {scheme} URL needs host:port for each server; percent-encode a password's / ? and @")
