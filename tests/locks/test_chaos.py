"""Many processes, with kills, pauses and lost replies."""

import os
import random
import signal
import sys
from contextlib import ExitStack
from itertools import pairwise

import pytest

from loadtest.harness import lock_servers
from loadtest.harness.proxy import run_proxy
from loadtest.harness.servers import run_redis
from locks.clients import create_redis_client
from seckill.ops.processes import run_process, wait_until
from tests.locks import chaos_writer, servers
from tests.locks.contenders import kill_processes, suspend_processes


class FaultInjector:
    def __init__(self, stack, group):
        self.stack, self.rng, self.url = stack, random.Random(3), group.url
        self.store_url = stack.enter_context(run_redis()).url
        self.store = create_redis_client(f"{self.store_url}?socket_timeout=60")
        self.proxies = [stack.enter_context(run_proxy(node.port)) for node in group.nodes]
        for node, proxy in zip(group.nodes, self.proxies, strict=True):
            proxy.lose_reply_if = lambda request: self.rng.random() < 0.02
            self.url = self.url.replace(f":{node.port}", f":{proxy.port}")
        self.writers = [self.start_writer() for _ in range(6)]

    def start_writer(self):
        command = [sys.executable, "-m", chaos_writer.__name__, self.url, self.store_url]
        return self.stack.enter_context(run_process(command, stop=signal.SIGKILL))

    def wait_for_writes(self):
        expected_count = self.store.llen("accepted") + 15
        wait_until(lambda: self.store.llen("accepted") >= expected_count, "more writes")

    def kill_random_writer(self):
        kill_processes(self.writers.pop(self.rng.randrange(len(self.writers))))
        self.writers.append(self.start_writer())
        self.wait_for_writes()

    def suspend_two_writers(self):
        with suspend_processes(*self.rng.sample(self.writers, 2)):
            self.wait_for_writes()

    def suspend_holder_before_write(self):
        self.store.set("stall", 1)
        pid, rejected = int(self.store.blpop("stalled", 50)[1]), self.store.llen("rejected")
        self.wait_for_writes()
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: self.store.llen("rejected") > rejected, "its write to be rejected")

    def get_integers(self, key):
        return [int(number) for number in self.store.lrange(key, 0, -1)]


@pytest.mark.full
@pytest.mark.parametrize(
    "launch",
    servers.build_parameters(servers.run_single_redis, lock_servers.run_redlock, lock_servers.run_zookeeper),
)
def test_faults_never_admit_writers_out_of_fence_order(launch):
    with launch() as group, ExitStack() as stack:
        chaos = FaultInjector(stack, group)
        faults = [
            chaos.kill_random_writer,
            chaos.suspend_two_writers,
            chaos.suspend_holder_before_write,
        ]
        for fault in random.Random(3).sample(faults * 4, 12):
            fault()
        assert [writer.poll() for writer in chaos.writers] == [None] * 6
        kill_processes(*chaos.writers)
        accepted, rejected = chaos.get_integers("accepted"), chaos.get_integers("rejected")
        fenced, unfenced = map(int, chaos.store.mget("fenced", "unfenced"))
        completed = sorted(tuple(map(float, row.split())) for row in chaos.store.lrange("completed", 0, -1))

    assert sum(proxy.replies_lost for proxy in chaos.proxies) > 0
    assert accepted == sorted(set(accepted))
    assert fenced == len(accepted)
    assert unfenced < len(accepted) + len(rejected)  # The control: without the fence, updates are lost.
    # The blocks that raised no LockLost did not overlap.
    assert len(completed) > 100
    assert not {fence for *_, fence in completed} & set(rejected)
    for (_, left_at, fence), (next_entered_at, _, next_fence) in pairwise(completed):
        assert left_at < next_entered_at
        assert fence < next_fence
