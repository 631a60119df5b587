"""Launchers for every kind of lock server."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from loadtest.harness import lock_servers
from loadtest.harness.lock_servers import ServerGroup
from loadtest.harness.servers import run_redis
from seckill.ops.processes import (
    Server,
    find_executable,
    find_free_port,
    is_listening,
    run_process,
    wait_until,
)


@contextmanager
def run_single_redis():
    with run_redis() as server:
        yield ServerGroup(server.url, [server])


@contextmanager
def run_valkey():
    port = find_free_port()
    command = [find_executable("valkey-server"), "--save", "", "--bind", "127.0.0.1", "--port", port]
    with run_process(command, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: is_listening(port), "Valkey", process=process)
        url = f"redis://127.0.0.1:{port}"
        yield ServerGroup(url, [Server(url, port, process)])


@contextmanager
def run_acl_redis():
    with run_redis(
        "--user", "default", "off", "--user", "shop", "on", ">p@ss/", "~*", "+@all", "-@dangerous"
    ) as server:
        yield ServerGroup(f"redis://shop:p%40ss%2F@127.0.0.1:{server.port}/3", [server])


@contextmanager
def run_tls_redis():
    """The server requires a client certificate."""
    with TemporaryDirectory() as directory:
        key, cert, port = Path(directory, "key"), Path(directory, "cert"), find_free_port()
        request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        command = [find_executable("openssl"), *request.split(), "-keyout", key, "-out", cert]
        subprocess.run(command, check=True, capture_output=True)
        files = ("--tls-key-file", key, "--tls-cert-file", cert, "--tls-ca-cert-file", cert)
        with run_redis("--port", 0, "--tls-port", port, *files, port=port) as server:
            options = f"ssl_keyfile={key}&ssl_certfile={cert}&ssl_ca_certs={cert}"
            yield ServerGroup(f"rediss://127.0.0.1:{port}?{options}", [server])


def build_parameters(*launchers):
    """Return pytest parameters, marked `full` except for the single Redis."""
    return [
        pytest.param(each, id=each.__name__, marks=() if each is run_single_redis else pytest.mark.full)
        for each in launchers
    ]


READ_LOCK_BACKENDS = build_parameters(
    run_single_redis, run_valkey, lock_servers.run_sentinel, lock_servers.run_cluster
)
ALL_BACKENDS = READ_LOCK_BACKENDS + build_parameters(
    run_acl_redis,
    run_tls_redis,
    lock_servers.run_redlock,
    lock_servers.run_zookeeper,
    lock_servers.run_consul,
)
