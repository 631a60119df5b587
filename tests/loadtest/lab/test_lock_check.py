"""End-to-end tests of `seckill lab --lock FILE`."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import psutil
import pytest
from axe_playwright_python.sync_playwright import Axe

from loadtest.harness.shop import is_alive
from seckill.ops.processes import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[3]
EXAMPLES = sorted((ROOT / "loadtest/lab/examples").glob("*.py"))
COMMAND = [sys.executable, "-P", "-c", "from seckill.cli import main; main()", "lab", "--lock"]
FAULTS = ["contention", "crash", "slow-work", "pause", "failover"]
HEADER = """\
import os, time
from contextlib import contextmanager
from redis import Redis

@contextmanager
def acquire_lock(redis_url, name):
"""
INVALID_FILES = {
    "syntax": ("def acquire_lock(:", "failed to import. SyntaxError"),
    "import": ("import no_such_library", "No module named 'no_such_library'\n  import.py:1:"),
    "missing": ("def lock(): pass", "defines no function acquire_lock(redis_url, name)"),
    "generator": ("def acquire_lock(redis_url, name): yield", "returned a generator, not a context manager"),
    "raises": (
        f"{HEADER}    yield 1 // 0",
        "ZeroDivisionError: integer division or modulo by zero\n  raises.py:7",
    ),
    "boolean": (f"{HEADER}    yield True", "must yield a 64-bit integer or None, but yielded True"),
    "decreasing": (f"{HEADER}    yield -Redis.from_url(redis_url).incr(name)", "fencing token decreased"),
    "exits": (f"{HEADER}    yield os._exit(3)", "exited unexpectedly (status 3)"),
    "hangs": (
        f"{HEADER}    yield time.sleep(3600)",
        "with no other holder.\n  hangs.py:7: yield time.sleep(3600)",
    ),
}
VALID_FILES = {
    # The deadline is in the value, so the lab must measure the lease. The prints must not reach the JSON.
    "timestamp": """
        redis = Redis.from_url(redis_url)
        while not redis.setnx(name, time.time() + 1):
            print("waiting")
            if float(redis.get(name) or "inf") < time.time():
                redis.delete(name)
            time.sleep(0.05)
        yield
        redis.delete(name)
    """,
    # The `finally` also runs after a failed attempt, and deletes the holder's lock.
    "unconditional_release": """
        redis = Redis.from_url(redis_url)
        try:
            if not redis.set(name, 1, nx=True, ex=2):
                raise TimeoutError
            yield
        finally:
            redis.delete(name)
    """,
    # `acquire` returns False after its timeout, and the result is ignored.
    "ignored_timeout": """
        lock = Redis.from_url(redis_url).lock(name, timeout=4)
        is_acquired = lock.acquire(blocking_timeout=1.5)
        yield
        if is_acquired:
            lock.release()
    """,
    # A lock that no replica has acknowledged is not used, so a failover cannot produce two holders.
    "replicated": """
        pipeline = Redis.from_url(redis_url).pipeline(transaction=False)
        while pipeline.set(name, 1, nx=True, ex=2).wait(1, 200).execute() != [True, 1]:
            time.sleep(0.05)
        yield
        pipeline.delete(name).execute()
    """,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Run every file, four at a time because a run mostly waits for leases to expire."""
    directory = tmp_path_factory.mktemp("locks")
    sources = {path.stem: path.read_text() for path in EXAMPLES}
    sources |= {name: HEADER + re.sub("(?m)^", "    ", dedent(body)) for name, body in VALID_FILES.items()}
    sources |= {name: source for name, (source, _message) in INVALID_FILES.items()}
    # A copy under another name, to show that the verdict depends on the behaviour alone.
    sources["redis"] = sources["setnx_then_expire"]

    def run_lab(name):
        path, report = directory / f"{name}.py", directory / f"{name}.html"
        path.write_text(sources[name])
        options = [] if name == "redis" else ["--json", "--language", "en"]
        environment = os.environ | {"LANGUAGE": "zh_CN"}
        process = subprocess.run(
            [*COMMAND, path, "--report", report, *options], env=environment, capture_output=True, text=True
        )
        return SimpleNamespace(process=process, report=report)

    with ThreadPoolExecutor(4) as executor:
        return dict(zip(sources, executor.map(run_lab, sources), strict=True))


def get_rows(run):
    assert run.process.stderr == ""
    return {row["fault"]: row for row in json.loads(run.process.stdout)}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_has_verdicts_documented_in_both_languages(runs, example):
    rows = get_rows(runs[example.stem])
    assert list(rows) == FAULTS
    verdicts = [row["passed"] for row in rows.values()]
    for page, passed in (("lab.md", "pass"), ("lab.zh-CN.md", "通过")):
        [line] = re.findall(rf"(?m)^\| \[`{example.name}`.*", (ROOT / "docs" / page).read_text())
        assert verdicts == [cell.strip() == passed for cell in line.split("|")[-6:-1]], rows
    assert runs[example.stem].process.returncode == (0 if all(verdicts) else 1)


def test_crash_failure_names_boundary_interleaving_and_repair(runs):
    row = get_rows(runs["setnx_then_expire"])["crash"]
    assert row["failures"] == [
        "process A killed after SETNX, before EXPIRE, and the remaining units do not sell"
    ]
    assert row["interleaving"] == ["A: SETNX → 1", "Lab: kills A", "B: SETNX → 0", "Lab: B is still waiting"]
    assert row["repair"] == "redis-lock"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("blind_release", ["after the write, before DEL"]),
        ("check_then_delete", ["after GET, before DEL"]),
        ("lua_release", []),
    ],
)
def test_pause_during_release_fails_only_without_atomic_owner_check(runs, name, expected):
    failures = "\n".join(get_rows(runs[name])["pause"]["failures"])
    assert re.findall(r"after (?:the write|GET), before \w+", failures) == expected


def test_release_after_failed_attempt_fails_contention(runs):
    row = get_rows(runs["unconditional_release"])["contention"]
    assert not row["passed"]
    assert "B: DEL → 1" in row["interleaving"]


def test_entry_after_acquisition_timeout_fails_contention(runs):
    assert not get_rows(runs["ignored_timeout"])["contention"]["passed"]


def test_killed_lab_leaves_no_stopped_process(tmp_path):
    def list_stopped_children():
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(lab.pid).children(recursive=True)
            stopped[:] = [child for child in children if child.status() == psutil.STATUS_STOPPED]
        return stopped

    stopped = []
    # Not run_process, which would kill the whole process group itself.
    with subprocess.Popen([*COMMAND, EXAMPLES[0]], cwd=tmp_path, start_new_session=True) as lab:
        try:
            wait_until(list_stopped_children, "a stopped buyer", process=lab)
        finally:
            lab.kill()
    wait_until(lambda: not any(map(is_alive, stopped)), "the stopped buyers to exit")


def test_lease_without_ttl_is_measured(runs):
    rows = get_rows(runs["timestamp"])
    assert (rows["crash"]["passed"], rows["slow-work"]["passed"]) == (True, False)


def test_lock_that_waits_for_replica_passes_failover(runs):
    rows = get_rows(runs["replicated"])
    assert (rows["failover"]["passed"], rows["pause"]["passed"]) == (True, False)


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_exits_with_message_that_names_cause(runs, name):
    process = runs[name].process
    assert (process.returncode, process.stdout) == (2, "")
    assert INVALID_FILES[name][1] in process.stderr
    assert "Traceback" not in process.stderr


def test_chinese_locale_translates_output_and_report(runs, browser):
    assert "进程 A 在 SETNX 之后、EXPIRE 之前被杀死" in runs["redis"].process.stdout
    page = browser.new_page(viewport={"width": 400, "height": 800})
    page.goto(runs["redis"].report.as_uri())
    assert page.locator("html").get_attribute("lang") == "zh-hans"
    assert [page.locator(f"#{fault} svg").count() for fault in FAULTS] == [0, 1, 1, 1, 1]
    assert "杀死 A" in page.locator("#crash svg").text_content()
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert Axe().run(page).generate_snapshot() == ""
