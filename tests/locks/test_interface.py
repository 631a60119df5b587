"""Argument validation and the decorator."""

import subprocess
import sys

import pytest

import locks
from locks import LockUnsupported
from locks.clients import create_redis_client
from seckill.ops.processes import is_listening, run_process, wait_until
from seckill.ops.services import build_redis_command
from tests.locks.contenders import acquire_and_get_token, is_free, run_in_thread

NAN = float("nan")
NODES = "127.0.0.1:1,127.0.0.1:2,127.0.0.1:3"  # No test connects to these.


def test_decorator_holds_lock_during_each_call(manager, name):
    @manager.hold(name)
    def check_recursively(depth):
        return check_recursively(depth - 1) if depth else is_free(manager, name)

    assert check_recursively(2) is False
    assert run_in_thread(check_recursively, 0).result() is False
    assert is_free(manager, name)


def test_decorator_rejects_generators(manager, name):
    async def generate_async():
        yield

    def generate():
        yield

    for function in (generate_async, generate):
        with pytest.raises(TypeError, match="after its lock"):
            manager.hold(name)(function)


def test_fence_of_multiple_locks_raises(manager):
    with pytest.raises(LockUnsupported, match="fences"):
        acquire_and_get_token(manager.hold_all(["a", "b"]))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("lease", value) for value in (0, -1, NAN, float("inf"), "10", None)),
        *(("wait", value) for value in (-1, NAN)),
        *(("retries", value) for value in (-1, 1.5)),
        ("retry_delay", NAN),
        ("longest_hold", 9),
        ("on_lost", "log"),
    ],
)
def test_invalid_option_raises_value_error(manager, name, option, value):
    with pytest.raises(ValueError, match=option):
        manager.hold(name, **{option: value})


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 513, 7, b"a"], ids=lambda name: repr(name)[:8])
def test_invalid_name_raises_value_error(manager, name):
    for create_hold in (manager.hold, manager.read, lambda name: manager.hold_all(["good", name])):
        with pytest.raises(ValueError, match="name"):
            create_hold(name)


@pytest.mark.parametrize("names", [[], "ab"])
def test_hold_all_rejects_empty_or_string_names(manager, names):
    with pytest.raises(ValueError, match="collection"):
        manager.hold_all(names)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("etcd://:secret@127.0.0.1", "Unknown scheme"),
        ("127.0.0.1:6379", "no scheme"),
        ("redis://:secret/@127.0.0.1", "percent-encode"),
        ("redis://127.0.0.1/one", "database"),
        ("redis://127.0.0.1?replica=1", "no option 'replica'"),
        ("redis://127.0.0.1?replicas=-1", "replicas"),
        ("redis://127.0.0.1?socket_timeout=0", "socket_timeout"),
        ("redis://127.0.0.1?ssl_ca_certs=ca.pem", "needs TLS"),
        (f"redis://{NODES}", "one server"),
        ("unix://redis.sock", "full path"),
        (f"redis+sentinel://{NODES}", "names its master"),
        (f"redis+cluster://{NODES}/1", "database 0"),
        ("redlock://127.0.0.1:1,127.0.0.1:2", "three or more"),
        (f"redlock://{NODES},127.0.0.1:1", "each named once"),
        ("zookeeper://me:secret@127.0.0.1", "no user or password"),
    ],
)
def test_invalid_url_reports_cause_without_password(url, cause):
    with pytest.raises(ValueError, match=cause) as rejection:
        locks.connect(url)
    assert "secret" not in str(rejection.value)


@pytest.mark.parametrize("url", [f"redlock://{NODES}", "zookeeper://127.0.0.1:1", "consul://127.0.0.1:1"])
def test_read_raises_on_backend_without_read_locks(url):
    with pytest.raises(LockUnsupported, match="Read locks need"):
        locks.connect(url).read("rates")


def test_lock_and_client_connect_over_unix_socket(tmp_path_factory, name):
    socket = tmp_path_factory.mktemp("unix") / "s"
    with run_process(build_redis_command("--port", 0, "--unixsocket", socket), stdout=subprocess.DEVNULL):
        wait_until(lambda: is_listening(socket), "Redis")
        with (
            locks.connect(f"unix://{socket}?db=2").hold(name),
            create_redis_client(f"unix://{socket}?db=2") as client,
        ):
            assert client.exists(f"lock:{{{name}}}")


def test_core_runs_without_django_and_reports_missing_extra(group):
    code = f"""
import sys
sys.modules["django"] = sys.modules["kazoo"] = None
import locks
with locks.connect({group.url!r}).hold("plain"):
    locks.connect("zookeeper://127.0.0.1:1")
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ran.stderr.endswith("install the [zookeeper] extra of seckill-locks or seckill\n")
