"""Translate REDIS_URL into Celery settings, which use another syntax for sockets, Sentinel and TLS."""

from typing import Any
from urllib.parse import quote

from django.core.exceptions import ImproperlyConfigured

from locks.clients import build_connection_options, build_sentinel_options, get_service_name, uses_tls
from locks.url_parser import Url, parse_url

SCHEMES = {"redis": "redis", "rediss": "rediss", "redis+sentinel": "sentinel", "unix": "redis+socket"}
SOCKET_TIMEOUT_SECONDS = 3  # Above the 1 s for which an idle worker blocks on BRPOP.


def build_broker_settings(redis_url: str) -> dict[str, Any]:
    try:
        return build_connection_settings(parse_url(redis_url))
    except ValueError as error:
        raise ImproperlyConfigured(f"REDIS_URL: {error}") from None


def build_connection_settings(url: Url) -> dict[str, Any]:
    if url.scheme not in SCHEMES:
        raise ValueError(f"Celery and the cache cannot use {url.scheme}. Put that URL in SECKILL_LOCK_URL")
    options = build_connection_options(url)
    tls = {"ssl_cert_reqs": "required"} | {name: options[name] for name in options if name.startswith("ssl_")}
    transport: dict[str, Any] = {
        "socket_timeout": SOCKET_TIMEOUT_SECONDS,
        "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
        "health_check_interval": 2,  # By default a worker waits on an unresponsive master for up to 51 s.
    }
    if url.scheme == "redis+sentinel":
        transport["master_name"] = get_service_name(url)
        transport["sentinel_kwargs"] = build_sentinel_options(url, options) | {"ssl": uses_tls(url)}
    return {
        "broker_url": build_broker_url(url, options),
        "broker_use_ssl": uses_tls(url) and tls,
        "broker_transport_options": transport,
    }


def build_broker_url(url: Url, options: dict[str, Any]) -> str:
    credentials = ":".join(quote(options[part] or "", safe="") for part in ("username", "password"))
    prefix = f"{SCHEMES[url.scheme]}://{credentials}@" if options["password"] else f"{SCHEMES[url.scheme]}://"
    if url.scheme == "unix":
        return f"{prefix}{quote(url.path)}?virtual_host={options['db']}"
    hosts = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in url.addresses]
    return ";".join(f"{prefix}{host}/{options['db']}" for host in hosts)
