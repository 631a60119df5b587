"""Importing a module opens no socket and creates no directory."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import importlib, json, sys, traceback

side_effects = []

def record_side_effect(event, arguments):
    if event in ("socket.bind", "socket.connect", "os.mkdir", "sqlite3.connect"):
        frames = [frame for frame in traceback.extract_stack() if frame.name == "<module>"]
        if frames[-1].filename.startswith(sys.argv[1]) and "site-packages" not in frames[-1].filename:
            side_effects.append(f"{event} in {frames[-1].filename}")

sys.addaudithook(record_side_effect)
import django
django.setup()
django.conf.settings.SECKILL_LAB = True  # loadtest.lab.asgi raises without it.
for name in sys.argv[2:]:
    importlib.import_module(name)
print(json.dumps(side_effects))
"""


def find_side_effects(root, module_names, data_directory):
    """Libraries are exempt: urllib3, for example, binds a socket on import to detect IPv6."""
    environment = os.environ | {
        "PYTHONPATH": str(root),
        "SECKILL_DATA_DIR": str(data_directory),
        "LOCUST_SKIP_MONKEY_PATCH": "1",
        "SECKILL_LAB_SERVER": "0",
    }
    command = [sys.executable, "-B", "-c", SCRIPT, root, *module_names]
    result = subprocess.run(
        command, env=environment, cwd=data_directory.parent, capture_output=True, text=True
    )
    assert not result.returncode, result.stderr
    return json.loads(result.stdout)


@pytest.mark.full
def test_importing_every_module_has_no_side_effect(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    module_names = sorted(
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for package in ("seckill", "orders", "inventory", "locks", "loadtest")
        for path in (root / package).rglob("*.py")
    )
    # loadtest.verify.locustfile reads its job from the working directory.
    job = {"origin": "http://127.0.0.1:1", "timeout_seconds": 1, "buyers": [[]]}
    (tmp_path / "job.json").write_text(json.dumps(job))
    assert {"seckill.asgi", "locks"} <= set(module_names)
    assert find_side_effects(root, module_names, tmp_path / "data") == []
    assert not (tmp_path / "data").exists()


@pytest.mark.full
def test_module_that_creates_directory_is_detected(tmp_path):
    (tmp_path / "example.py").write_text("import os; os.mkdir('created')")
    assert find_side_effects(tmp_path, ["example"], tmp_path / "data") == [
        f"os.mkdir in {tmp_path}/example.py"
    ]
