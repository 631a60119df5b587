"""Temporary Sentinel, Cluster, Redlock, ZooKeeper and Consul servers on loopback."""

import json
import os
import signal
import socket
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from typing import Any

from loadtest.harness.servers import run_redis
from locks.clients import REDIS_ERRORS, create_redis_client
from seckill.ops.processes import (
    MissingExecutableError,
    Process,
    Server,
    find_executable,
    find_free_port,
    is_listening,
    run_process,
    wait_until,
)
from seckill.ops.services import build_redis_command

SERVICE_NAME = "seckill"
SLOT_COUNT = 16384
ZOOKEEPER_JAR = Path("/usr/share/java/zookeeper.jar")


@dataclass(frozen=True)
class ServerGroup:
    """The servers behind one lock URL."""

    url: str
    nodes: list[Server]


@dataclass(frozen=True)
class SentinelGroup(ServerGroup):
    """The nodes are the first master, then its replica."""

    sentinels: list[Server]

    def get_master(self) -> Server:
        """Return the current master according to the first sentinel."""
        _, port = _execute_command(self.sentinels[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE_NAME)
        return next(node for node in self.nodes if node.port == int(port))


@contextmanager
def run_sentinel(sentinels: int = 3) -> Iterator[SentinelGroup]:
    """A master and a replica, and sentinels that fail over after 1 s without a response."""
    with ExitStack() as stack:
        master = stack.enter_context(run_redis("--repl-diskless-sync-delay", 0))
        replica = stack.enter_context(run_redis("--replicaof", "127.0.0.1", master.port))
        _wait_for_redis(lambda: _is_replicating(master), "the replica")
        sentinel_servers = [
            stack.enter_context(_run_sentinel_process(master, sentinels // 2 + 1)) for _ in range(sentinels)
        ]
        _wait_for_redis(
            lambda: all(_can_fail_over(each, sentinels) for each in sentinel_servers), "the sentinels"
        )
        yield SentinelGroup(
            f"redis+sentinel://{_join_hosts(sentinel_servers)}/{SERVICE_NAME}/0",
            [master, replica],
            sentinel_servers,
        )


@contextmanager
def run_cluster(with_replicas: bool = False) -> Iterator[ServerGroup]:
    """Run three masters. `with_replicas` appends a replica of each, promoted after 2 s without a response."""
    options = ["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"]
    options += ["--cluster-node-timeout", "2000"] if with_replicas else []
    with ExitStack() as stack:
        nodes: list[Server] = []
        for index in range(6 if with_replicas else 3):
            port, bus_port = _find_free_ports(2)
            node = stack.enter_context(run_redis(*options, "--cluster-port", bus_port, port=port))
            if index < 3:
                first_slot, last_slot = SLOT_COUNT * index // 3, SLOT_COUNT * (index + 1) // 3 - 1
                _execute_command(node, "CLUSTER", "ADDSLOTSRANGE", first_slot, last_slot)
            for other in nodes:
                _execute_command(other, "CLUSTER", "MEET", "127.0.0.1", port, bus_port)
            nodes.append(node)
        _wait_for_redis(
            lambda: all(b"cluster_state:ok" in _execute_command(node, "CLUSTER", "INFO") for node in nodes),
            "Redis Cluster",
        )
        for master, replica in zip(nodes, nodes[3:], strict=False):
            _execute_command(replica, "CLUSTER", "REPLICATE", _execute_command(master, "CLUSTER", "MYID"))
        for replica in nodes[3:]:
            _wait_for_redis(partial(_is_known_replica, replica, nodes), "the Cluster replicas")
        yield ServerGroup(f"redis+cluster://{_join_hosts(nodes)}", nodes)


@contextmanager
def run_redlock(count: int = 5) -> Iterator[ServerGroup]:
    """Run independent nodes. During their 10 s quarantine, an acquisition needs all of them."""
    with ExitStack() as stack:
        nodes = [stack.enter_context(run_redis()) for _ in range(count)]
        yield ServerGroup(f"redlock://{_join_hosts(nodes)}", nodes)


@contextmanager
def run_zookeeper(max_session_seconds: int = 60) -> Iterator[ServerGroup]:
    """One server, which allows sessions of 1 to `max_session_seconds` seconds."""
    install_hint = "apt-get install zookeeper, or name its jars in CLASSPATH"
    if not (classes := str(ZOOKEEPER_JAR) if ZOOKEEPER_JAR.exists() else os.environ.get("CLASSPATH")):
        raise MissingExecutableError(f"ZooKeeper is not installed: {install_hint}")
    jvm_options = ("-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
    java = [_find_program("java", install_hint), *jvm_options, "-cp", classes]
    port = find_free_port()
    config = (
        f"dataDir=./data\nclientPortAddress=127.0.0.1\nclientPort={port}\nadmin.enableServer=false\n"
        f"minSessionTimeout=1000\nmaxSessionTimeout={max_session_seconds * 1000}\n"
        "tickTime=200\nmaxClientCnxns=0\nforceSync=no\n"
    )
    command = [*java, "org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg"]
    with _run_configured_process(command, "zoo.cfg", config) as process:
        wait_until(lambda: _is_zookeeper_ready(port), "ZooKeeper", process=process)
        url = f"zookeeper://127.0.0.1:{port}"
        yield ServerGroup(url, [Server(url, port, process)])


@contextmanager
def run_consul() -> Iterator[ServerGroup]:
    """One development agent, which keeps everything in memory."""
    port, server, gossip = _find_free_ports(3)
    ports = {"http": port, "server": server, "serf_lan": gossip, "serf_wan": -1, "dns": -1, "grpc": -1}
    config = {"ports": ports, "disable_update_check": True, "connect": {"enabled": False}}
    consul = _find_program("consul", "conda install -c conda-forge consul")
    command = [consul, "agent", "-dev", "-bind", "127.0.0.1", "-config-file", "consul.json"]
    with _run_configured_process(command, "consul.json", json.dumps(config)) as process:
        wait_until(lambda: _is_consul_ready(port), "Consul", process=process)
        url = f"consul://127.0.0.1:{port}"
        yield ServerGroup(url, [Server(url, port, process)])


@contextmanager
def _run_sentinel_process(master: Server, quorum: int) -> Iterator[Server]:
    port = find_free_port()
    config = (
        f"bind 127.0.0.1\nport {port}\nsentinel monitor {SERVICE_NAME} 127.0.0.1 {master.port} {quorum}\n"
        f"sentinel down-after-milliseconds {SERVICE_NAME} 1000\n"
        f"sentinel failover-timeout {SERVICE_NAME} 3000\n"
    )
    command = [build_redis_command()[0], "sentinel.conf", "--sentinel"]
    with _run_configured_process(command, "sentinel.conf", config) as process:
        wait_until(lambda: is_listening(port), "Sentinel", process=process)
        yield Server(f"redis://127.0.0.1:{port}/0", port, process)


@contextmanager
def _run_configured_process(command: Sequence[object], config_name: str, config: str) -> Iterator[Process]:
    """Run `command` without output, in a temporary directory that contains the file `config_name`."""
    with TemporaryDirectory() as directory:
        Path(directory, config_name).write_text(config)
        with run_process(
            command, stop=signal.SIGKILL, cwd=directory, stdout=DEVNULL, stderr=DEVNULL
        ) as process:
            yield process


def _is_replicating(master: Server) -> bool:
    """Redis reports a new replica as online up to 1 s before it receives writes."""
    with create_redis_client(master.url) as client:
        return bool(client.pipeline(transaction=False).set("ready", 1, px=1).wait(1, 100).execute()[1])


def _is_known_replica(replica: Server, nodes: list[Server]) -> bool:
    """Return whether `replica` has applied a write, which promotion requires, and `nodes` list it."""
    replication = _execute_command(replica, "INFO", "replication")
    if replication["master_link_status"] != "up":
        return False
    _execute_command(next(node for node in nodes if node.port == replication["master_port"]), "FLUSHALL")
    return replication["slave_repl_offset"] > 0 and all(
        _execute_command(node, "CLUSTER", "NODES").count(b"slave") == len(nodes) // 2 for node in nodes
    )


def _can_fail_over(sentinel: Server, sentinels: int) -> bool:
    replicas, peers = (
        _execute_command(sentinel, "SENTINEL", subcommand, SERVICE_NAME)
        for subcommand in ("REPLICAS", "SENTINELS")
    )
    return len(peers) == sentinels - 1 and any(b"ok" in fields and b"slave" in fields for fields in replicas)


def _is_zookeeper_ready(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1) as probe:
        probe.sendall(b"srvr")
        return b"Mode:" in probe.makefile("rb").read()
    return False


def _is_consul_ready(port: int) -> bool:
    """Sessions need the agent's own node to be in the catalogue."""
    url = f"http://127.0.0.1:{port}/v1/catalog/nodes"
    with suppress(OSError), urllib.request.urlopen(url, timeout=1) as response:
        return bool(json.load(response))
    return False


def _execute_command(server: Server, *command: object) -> Any:
    with create_redis_client(server.url) as client:
        return client.execute_command(*command)


def _wait_for_redis(condition: Callable[[], object], description: str) -> None:
    def check_condition() -> object:
        with suppress(*REDIS_ERRORS):
            return condition()
        return False

    wait_until(check_condition, description)


def _find_program(name: str, install_hint: str) -> str:
    try:
        return find_executable(name)
    except MissingExecutableError as error:
        raise MissingExecutableError(f"{error}: {install_hint}") from None


def _find_free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        ports.add(find_free_port())
    return list(ports)


def _join_hosts(servers: list[Server]) -> str:
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)
