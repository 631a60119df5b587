from django.conf import settings

from locks.clients import create_redis_client
from seckill.cache import MAX_SESSION_CACHE_SECONDS


def test_session_outlives_its_cache_entry(client, make_buyer):
    client.force_login(make_buyer(is_staff=True))
    with create_redis_client(settings.REDIS_URL) as redis:
        [cache_key] = redis.keys(f"*{client.session.session_key}")
        assert 0 < redis.ttl(cache_key) <= MAX_SESSION_CACHE_SECONDS
        redis.delete(cache_key)
        assert client.get("/admin/").status_code == 200
        assert 0 < redis.ttl(cache_key) <= MAX_SESSION_CACHE_SECONDS
