"""`seckill up`, with shadowing modules in the working directory and a relative SECKILL_DATA_DIR."""

import os
import re
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import psutil
import pytest

from loadtest.harness.servers import run_postgresql
from seckill.ops.processes import find_executable, find_free_port, run_process, wait_until

pytestmark = pytest.mark.full
SHEET = (
    "slug,sku,name,price,units,opens_at,closes_at,rehearsal,pay_within_seconds\n"
    "quick,quick,Quick,1.50,1,2020-01-01T00:00Z,2099-01-01T00:00Z,true,1\n"
)


@pytest.fixture
def shop(tmp_path, pytestconfig):
    shop_prefixes = ("SECKILL_", "REDIS_URL", "DATABASE_URL", "DJANGO_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(shop_prefixes)}
    directory, log, port = tmp_path / "data directory", tmp_path / "log", find_free_port()
    environment["SECKILL_DATA_DIR"] = directory.name
    process_options = {"env": environment, "cwd": tmp_path}
    for name in ("orders", "locks", "seckill", "redis", "random"):
        (tmp_path / f"{name}.py").write_text(
            f"raise SystemExit('Imported {name} from the current directory')"
        )

    def run_command(*arguments):
        arguments = [find_executable("seckill"), *map(str, arguments)]
        return subprocess.run(arguments, **process_options, capture_output=True, text=True, check=False)

    @contextmanager
    def start(*arguments):
        arguments = arguments or (find_executable("seckill"), "up", "--workers", 1, "--port", port)
        with (
            log.open("w") as file,
            run_process(arguments, **process_options, stdout=file, stderr=file) as process,
        ):
            wait_until(lambda: "Ctrl-C" in log.read_text(), "the shop", process=process)
            yield process

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as http:
        shop = SimpleNamespace(
            start=start, run_command=run_command, http=http, port=port, log=log, directory=directory
        )
        if pytestconfig.getoption("postgresql"):
            with run_postgresql() as database:
                environment["DATABASE_URL"] = database.url
                yield shop
        else:
            yield shop


def get_sale_state(shop, slug):
    return shop.http.get(f"/api/sales/{slug}").json().get("state")


def wait_for_exit(processes):
    def have_exited():
        alive = psutil.wait_procs(processes, timeout=0.1)[1]
        return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)

    wait_until(have_exited, "every child to end")


def test_first_start_creates_demo_and_admin_and_stops_cleanly(shop):
    with shop.start() as process:
        states = [get_sale_state(shop, slug) for slug in ("kettle", "headphones", "lamp")]
        assert states == ["open", "upcoming", "sold_out"]
        assert stat.S_IMODE(shop.directory.stat().st_mode) == 0o700
        [password] = re.findall(r"with the password (\S+)", shop.log.read_text())
        token = shop.http.get("/admin/login/").cookies["csrftoken"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": token}
        assert shop.http.post("/admin/login/", data=form).status_code == 302

        second = shop.run_command("up", "--port", find_free_port())
        assert (second.returncode, "already running" in second.stderr) == (1, True)

        wait_until(lambda: shop.http.get("/readyz").json()["status"] == "ok", "the worker", process=process)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        wait_for_exit(children)
    assert not re.search("Traceback|Warning|ERROR", shop.log.read_text())
    assert shop.log.read_text().endswith("Press Ctrl-C to stop.\nStopped.\n")


def test_restart_after_sigkill_expires_unpaid_orders(shop, tmp_path):
    (tmp_path / "sales.csv").write_text(SHEET)
    with shop.start() as process:
        assert shop.run_command("import_sales", tmp_path / "sales.csv").returncode == 0
        signed_pass = shop.run_command("passes", "quick", "--buyers", 1).stdout.strip()
        children = psutil.Process(process.pid).children(recursive=True)
        headers = {"Authorization": f"Bearer {signed_pass}", "Idempotency-Key": "key"}
        order = shop.http.post("/api/sales/quick/orders", headers=headers).json()
        process.kill()
        wait_for_exit(children)
    with shop.start():
        assert "password" not in shop.log.read_text()
        wait_until(lambda: get_sale_state(shop, "quick") == "open", "the unit to return")
        repeat = shop.http.post("/api/sales/quick/orders", headers=headers).json()
        assert repeat == {**order, "status": "expired"}
        assert shop.run_command("audit").returncode == 0
        rejected = shop.run_command("passes", "kettle", "--buyers", 1)
        assert (rejected.returncode, "not a rehearsal sale" in rejected.stderr) == (1, True)


def test_port_in_use_is_reported_without_traceback(shop, web):
    result = shop.run_command("up", "--port", web.port)
    assert result.returncode == 1
    assert f"Cannot use port {web.port}: Address already in use" in result.stderr


def test_runserver_serves_pages_and_api_routes(shop, pytestconfig):
    with shop.start(sys.executable, pytestconfig.rootpath / "manage.py", "runserver", shop.port):
        assert shop.http.get("/").status_code == 200
        assert shop.http.get("/api/sales/nothing").json()["code"] == "not_found"
