import pytest

from locks import LockUnavailable
from locks.bare import MAX_NAMES, BareLocks
from seckill.ops.processes import wait_until


@pytest.fixture
def bare(proxy, redis):
    return BareLocks(f"redis://127.0.0.1:{proxy.port}")


def test_try_each_reports_contended_names_and_keeps_their_holder(bare, redis):
    with bare.try_each({"a", "号"}) as none:
        with bare.try_each({"号", "c"}, lease=30) as contended:
            assert (none, contended) == (set(), {"号"})
            assert 10 < redis.ttl("bare-lock:c") <= 30
        assert set(redis.scan_iter()) == {b"bare-lock:a", "bare-lock:号".encode()}
    assert redis.dbsize() == 0


@pytest.mark.parametrize(("longest_hold", "expected"), [(60, {"a", "b"}), (None, set())])
def test_locks_outlast_lease_only_with_longest_hold(bare, redis, longest_hold, expected):
    with bare.try_each(["a", "b"], lease=0.6, longest_hold=longest_hold):
        redis.set("timer", "", px=900)
        wait_until(lambda: not redis.exists("timer"), "the first lease to end")
        with bare.try_each(["a", "b"]) as contended:
            assert contended == expected
    assert redis.dbsize() == 0


def test_renewal_skips_contended_names_and_stops_at_longest_hold(bare, redis):
    redis.set("bare-lock:b", "another token", ex=600)
    with bare.try_each(["a", "b"], lease=0.3, longest_hold=0.5):
        wait_until(lambda: not redis.exists("bare-lock:a"), "longest_hold to end the lock")
    assert redis.ttl("bare-lock:b") > 500


def test_block_shorter_than_renewal_interval_sends_two_requests(bare, redis):
    with bare.try_each(["load the scripts"]):
        pass
    redis.config_resetstat()
    with bare.try_each(["a", "b"], lease=60, longest_hold=600):
        pass
    assert redis.info("commandstats")["cmdstat_evalsha"]["calls"] == 2


def test_exception_releases_max_names(bare, redis):
    with pytest.raises(KeyError, match=str(MAX_NAMES)), bare.try_each([str(n) for n in range(MAX_NAMES)]):
        raise KeyError(redis.dbsize())
    assert redis.dbsize() == 0


def test_retry_after_lost_reply_reports_no_contention(bare, proxy):
    with bare.try_each(["load the scripts"]):
        proxy.lose_next_reply()
        with bare.try_each(["a"]) as contended:
            assert (proxy.replies_lost, contended) == (1, set())


def test_only_empty_names_succeed_without_server(bare, proxy):
    with proxy.refuse_connections():
        with bare.try_each([]) as contended:
            assert contended == set()
        with pytest.raises(LockUnavailable), bare.try_each(["a"]):
            pytest.fail("The block ran")


@pytest.mark.parametrize("names", ["ab", [""], ["a\nb"], ["a"] * (MAX_NAMES + 1)])
def test_invalid_names_raise_value_error(bare, names):
    with pytest.raises(ValueError, match="name"), bare.try_each(names):
        pytest.fail("The block ran")
