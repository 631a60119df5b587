"""redis-py clients from a URL. The default retries and timeouts differ by topology, so all are explicit."""

from typing import Any

from redis import Redis, RedisCluster, RedisError, Sentinel
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from locks.url_parser import Url, parse_url

# Cluster's errors do not derive from RedisError.
REDIS_ERRORS = (RedisError, RedisClusterException)

DEFAULT_TIMEOUT_SECONDS = 1.0
TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
COMMON_OPTIONS = {"db", "password", "socket_timeout", "ssl_cert_reqs", "ssl_check_hostname", *TLS_FILES}
OPTIONS = {
    "redis": {"replicas"},
    "rediss": {"replicas"},
    "unix": {"replicas"},
    "redis+sentinel": {"replicas", "tls", "sentinel_password"},
    "redis+cluster": {"replicas", "tls"},
    "redlock": {"quarantine", "tls"},
}


def create_redis_client(url: str) -> Redis:
    """Return a client with a 1 s default timeout, which reconnects once after a connection error.

    The command is then resent, so it may run twice. Only a Cluster client connects in its constructor.
    """
    parsed_url = parse_url(url)
    if parsed_url.scheme not in OPTIONS or parsed_url.scheme == "redlock":
        raise ValueError(f"A {parsed_url.scheme} URL does not name one Redis")
    options = build_connection_options(parsed_url)
    options |= {"ssl": uses_tls(parsed_url), "retry": Retry(NoBackoff(), 1, (RedisConnectionError,))}
    if parsed_url.scheme == "unix":
        return Redis(unix_socket_path=parsed_url.path, **options)
    if parsed_url.scheme == "redis+sentinel":
        sentinels = Sentinel(
            parsed_url.addresses, sentinel_kwargs=build_sentinel_options(parsed_url, options), **options
        )
        return sentinels.master_for(get_service_name(parsed_url))  # type: ignore[no-any-return]
    if parsed_url.scheme == "redis+cluster":
        del options["db"]
        nodes = [ClusterNode(*address) for address in parsed_url.addresses]  # type: ignore[no-untyped-call]
        return RedisCluster(startup_nodes=nodes, **options)  # type: ignore[return-value]
    return Redis(*parsed_url.addresses[0], **options)


def build_connection_options(url: Url) -> dict[str, Any]:
    url.validate_options(COMMON_OPTIONS | OPTIONS[url.scheme])
    timeout = url.get_number("socket_timeout", DEFAULT_TIMEOUT_SECONDS)
    if not timeout:
        raise ValueError("The URL option socket_timeout must be positive")
    return {
        "db": _parse_database(url),
        "username": url.username,
        "password": url.password or url.options.get("password"),
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "protocol": 2,
        # driver_info=None skips two CLIENT SETINFO round trips. TLS needs one, to consume the session
        # tickets that follow the handshake, which the pool would treat as an unread reply.
        **({} if uses_tls(url) else {"driver_info": None}),
        **_build_tls_options(url),
    }


def build_sentinel_options(url: Url, options: dict[str, Any]) -> dict[str, Any]:
    """The sentinels share the master's timeouts and TLS, but have their own password."""
    return options | {"db": 0, "username": None, "password": url.options.get("sentinel_password")}


def get_service_name(url: Url) -> str:
    if name := url.path.strip("/").partition("/")[0]:
        return name
    raise ValueError("A Sentinel URL names its master: redis+sentinel://host:port,host:port/name/0")


def uses_tls(url: Url) -> bool:
    return url.scheme == "rediss" or url.get_flag("tls")


def _build_tls_options(url: Url) -> dict[str, Any]:
    tls_options = {name: value for name, value in url.options.items() if name.startswith("ssl_")}
    if uses_tls(url):
        return {**tls_options, "ssl_check_hostname": url.get_flag("ssl_check_hostname", default=True)}
    if tls_options:
        raise ValueError(f"{min(tls_options)} needs TLS: use rediss://, or tls=true with several servers")
    return {}


def _parse_database(url: Url) -> int:
    path = "" if url.scheme == "unix" else url.path.strip("/")
    if url.scheme == "redis+sentinel":
        path = path.partition("/")[2]
    number = url.options.get("db", path) or "0"
    if not number.isdecimal():
        raise ValueError("The URL's database must be a non-negative integer")
    if url.scheme == "redis+cluster" and int(number):
        raise ValueError("Redis Cluster has database 0 only")
    return int(number)
