"""The library outside the shop: installed alone, under gevent, in Celery and in another Django project."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from celery import Celery

import locks
from seckill.ops.processes import run_process, wait_until

pytestmark = pytest.mark.full

GEVENT_SCRIPT = """
import sys, time, locks
manager, fences = locks.connect(sys.argv[1]), []
with manager.hold("gevent"):
    pass
import gevent.monkey
gevent.monkey.patch_all()

def hold_lock(seconds):
    with manager.hold("gevent", lease=1) as held:
        fences.append(held.fence)
        time.sleep(seconds)
        fences.append(held.fence)

gevent.joinall([gevent.spawn(hold_lock, seconds) for seconds in [1.5] + [0.01] * 9], raise_error=True)
assert fences == sorted(fences) and len(set(fences)) == 10, fences
"""

DJANGO_SCRIPT = """
import sys, django
from django.conf import settings
from django.core.management import call_command
sys.modules.update(rich=None, celery=None, seckill=None)
settings.configure(
    INSTALLED_APPS=["locks.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    **({"SECKILL_LOCK_URL": sys.argv[1]} if sys.argv[1:] else {}),
)
django.setup()
for command in (["check"], ["migrate"], ["makemigrations", "--check", "--dry-run"]):
    call_command(*command)
from locks.django.manager import shared_manager
with shared_manager().hold("other-project"):
    call_command("locks")
"""


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_greenlets_exclude_each_other_when_patched_after_first_use(group):
    run_command(sys.executable, "-c", GEVENT_SCRIPT, group.url)


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_celery_pool_loses_no_update(group, redis, name, pool):
    environment = {"PATH": os.environ["PATH"], "LOCK_TEST_URL": group.url}
    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "tests.locks.celery_worker",
        "worker",
        "-P",
        pool,
        "-c",
        4,
    ]
    with Celery(broker=group.url, set_as_current=False) as app, app.connection_for_write(group.url) as broker:
        for _ in range(20):
            app.send_task("increment_counter", [name], connection=broker)
    with run_process([*command, "--without-mingle"], env=environment, stop=signal.SIGTERM) as worker:
        wait_until(lambda: redis.llen(f"{name}:done") == 20, "the tasks", process=worker)
    assert redis.get(name) == b"20"


def test_django_app_runs_in_minimal_project_and_reports_missing_setting(group):
    assert "other-project" in run_command(sys.executable, "-c", DJANGO_SCRIPT, group.url)
    with pytest.raises(AssertionError, match=r"locks\.E001.*SECKILL_LOCK_URL"):
        run_command(sys.executable, "-c", DJANGO_SCRIPT)


def test_subdirectory_installs_alone_and_acquires_lock(group, tmp_path):
    repository, python = tmp_path / "repository", tmp_path / "venv/bin/python"
    shutil.copytree(Path(locks.__file__).parent, repository / "locks", ignore=shutil.ignore_patterns("*.pyc"))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add locks"]):
        run_command(*git, *arguments)
    run_command(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    requirement = f"git+{repository.as_uri()}#subdirectory=locks"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    code = f"""
import asyncio, importlib.metadata as metadata, locks
manager = locks.connect({group.url!r})
async def hold_lock():
    async with manager.hold("installed") as held:
        assert await held.is_held()
asyncio.run(hold_lock())
with manager.hold("installed") as held:
    assert held.is_held()
assert "locks/py.typed" in map(str, metadata.files("seckill-locks"))
print(*sorted(metadata.packages_distributions()))
"""
    assert run_command(python, "-I", "-c", code).split() == ["locks", "redis"]
