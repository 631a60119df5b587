"""Django's cache on the Redis that also holds the locks and the broker's queue."""

from functools import cache
from typing import Any

from django_redis.cache import RedisCache
from django_redis.pool import ConnectionFactory

from locks.clients import create_redis_client

MAX_SESSION_CACHE_SECONDS = 60


class SharedRedisCache(RedisCache):  # type: ignore[misc]
    def add(self, *arguments: Any, **options: Any) -> bool:
        """Return True if Redis is down. allauth uses add() as a mutex, and would reject every request."""
        return super().add(*arguments, **options) is not False

    def clear(self) -> None:
        """Delete only the keys under KEY_PREFIX. The inherited FLUSHDB would also delete the locks."""
        self.delete_pattern("*", itersize=1000)


class SessionCache(SharedRedisCache):
    def set(self, key: str, value: object, timeout: float) -> None:
        """Cap `timeout`, or a session deleted during a Redis outage would stay valid for two weeks."""
        super().set(key, value, min(timeout, MAX_SESSION_CACHE_SECONDS))


class SharedConnectionFactory(ConnectionFactory):  # type: ignore[misc]
    def connect(self, url: str) -> object:
        return get_shared_client(url)


# Django builds a cache object for each thread; all share one pool.
get_shared_client = cache(create_redis_client)
