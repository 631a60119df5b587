"""Increments two counters with a read and then a write. Only one write checks the fencing token."""

import os
import signal
import sys
import time
from contextlib import suppress

import locks
from locks.clients import create_redis_client

READ = """
if tonumber(ARGV[1]) > tonumber(redis.call('GET', 'fence') or 0) then redis.call('SET', 'fence', ARGV[1]) end
return {redis.call('GET', 'fenced') or 0, redis.call('GET', 'unfenced') or 0}
"""
WRITE = """
redis.call('SET', 'unfenced', ARGV[3])
if tonumber(ARGV[1]) < tonumber(redis.call('GET', 'fence')) then
  return redis.call('RPUSH', 'rejected', ARGV[1])
end
redis.call('SET', 'fenced', ARGV[2])
return redis.call('RPUSH', 'accepted', ARGV[1])
"""


def increment_counters(manager, store):
    with manager.hold("counter", lease=1, wait=5) as held:
        entered_at = time.monotonic()
        fenced, unfenced = map(int, store.eval(READ, 0, held.fence))
        if store.getdel("stall"):
            store.rpush("stalled", os.getpid())
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(0.002)
        store.eval(WRITE, 0, held.fence, fenced + 1, unfenced + 1)
        left_at = time.monotonic()
    store.rpush("completed", f"{entered_at} {left_at} {held.fence}")


if __name__ == "__main__":
    manager, store = locks.connect(sys.argv[1]), create_redis_client(f"{sys.argv[2]}?socket_timeout=60")
    while True:
        with suppress(locks.LockError):
            increment_counters(manager, store)
