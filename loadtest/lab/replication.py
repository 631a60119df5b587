"""A Redis master and a replica, with a replication link that can be cut before a failover."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from redis import Redis

from loadtest.harness.proxy import Proxy, run_proxy
from loadtest.harness.servers import run_redis
from seckill.ops.processes import Server, wait_until


@dataclass(frozen=True)
class ReplicatedRedis:
    master: Server
    replica: Server
    link: Proxy

    def wait_for_replica(self) -> None:
        """Wait for a write after the initial sync, because only then does the replica acknowledge writes."""
        with Redis.from_url(self.master.url) as master:
            pipeline = master.pipeline(transaction=False)
            wait_until(lambda: pipeline.set("replicated", 1).wait(1, 100).execute()[1], "the replica")

    def cut_replication(self) -> None:
        """Wait until the replica has every write so far, then disconnect it from the master."""
        self.wait_for_replica()
        self.link.refusing = True
        self.link.close_connections()

    def promote_replica(self) -> None:
        """Kill the master, promote the replica and move it to the master's port, as a managed Redis does."""
        self.master.process.kill()
        self.master.process.wait()
        with Redis.from_url(self.replica.url) as replica:
            replica.replicaof("NO", "ONE")
            replica.config_set("port", self.master.port)


@contextmanager
def run_replicated_redis() -> Iterator[ReplicatedRedis]:
    with (
        run_redis("--repl-diskless-sync-delay", 0) as master,
        run_proxy(master.port) as link,
        run_redis("--replicaof", "127.0.0.1", link.port) as replica,
    ):
        yield ReplicatedRedis(master, replica, link)
