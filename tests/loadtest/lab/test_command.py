"""End-to-end tests of the `seckill lab` command."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from django.core.management import CommandError, call_command

from loadtest.lab.scenarios import SCENARIOS
from seckill.ops.processes import find_free_port, is_http_ready, is_listening, run_process, wait_until
from tests.loadtest.isolation_helpers import create_decoy_servers

SECKILL = [sys.executable, "-P", "-c", "from seckill.cli import main; main()"]
LAB = [*SECKILL, "lab", "--language", "en", "--units", "10", "--buyers", "24"]
OVERSELLING = (
    *("no-lock", "process-lock-two-servers", "short-lease", "blind-release", "check-then-delete"),
    *("paused-holder", "failover", "first-node-redlock", "lock-inside-transaction"),
)
UNDERSELLING = ("no-expiry", "no-order-lock", "transfer-unordered")
# In lock-inside-transaction the race is between a write and its commit, so no critical sections overlap.
OVERLAPPING = {*OVERSELLING, "fenced", "checkout-paused-holder", "checkout-failover"} - {
    "lock-inside-transaction"
}
long_timeout = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Run every scenario once, with decoy server URLs in the environment and no data directory."""
    directory = tmp_path_factory.mktemp("lab")
    with create_decoy_servers() as variables:
        environment = os.environ | variables | {"SECKILL_DATA_DIR": str(directory / "data")}
        process = subprocess.run([*LAB, "--json"], env=environment, cwd=directory, capture_output=True)
    assert process.stdout, process.stderr.decode()
    rows = {row["scenario"]: row for row in json.loads(process.stdout)}
    return SimpleNamespace(process=process, rows=rows, directory=directory)


@pytest.mark.full
@long_timeout
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_has_documented_outcome(lab, name):
    row = lab.rows[name]
    assert row["as_expected"] is True, row["outcome"]
    assert (row["units_sold"] > row["units"]) == (name in OVERSELLING)
    assert (row["units_sold"] < row["units"]) == (name in UNDERSELLING)
    assert bool(row["promised_and_lost"]) == (name == "lua-queue-failover")


@pytest.mark.full
@long_timeout
def test_json_run_prints_no_errors_and_writes_only_report(lab):
    assert (lab.process.returncode, lab.process.stderr.decode()) == (0, "")
    assert [each.name for each in lab.directory.iterdir()] == ["lab-report.html"]


@pytest.mark.full
@long_timeout
def test_report_is_self_contained_and_shows_each_race(lab, browser):
    page, loaded = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("request", lambda request: loaded.append(request.url))
    page.goto((lab.directory / "lab-report.html").as_uri())
    assert loaded == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    for name in lab.rows:
        result = page.locator(f"#{name}")
        assert result.locator("svg circle").count() >= 2, name
        assert "def " in result.locator("pre").first.inner_text()
        assert bool(result.locator(".highlighted").count()) != SCENARIOS[name].expectation.safe, name
        assert bool(result.locator(".overlap").count()) == (name in OVERLAPPING), name
    assert page.locator(".chart a", has_text="checkout").count() == 1
    assert Axe().run(page).generate_snapshot() == ""


@pytest.fixture(scope="module")
def kept_lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keep")
    command, log = [*LAB, "no-lock", "redis-lock", "--keep", "--locust-workers", "2"], directory / "log"
    (directory / "orders.py").write_text("raise SystemExit('The lab imported from the working directory')")
    with log.open("w") as file, run_process(command, cwd=directory, stdout=file, stderr=file) as process:
        wait_until(
            lambda: log.read_text().count("--passes") == 2, "the lab", timeout_seconds=150, process=process
        )
        output = log.read_text()
        shop_url = re.search(r"Orders +(\S+)/admin/", output)[1]
        yield SimpleNamespace(output=output, shop_url=shop_url, directory=directory)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    wait_until(lambda: not is_http_ready(f"{shop_url}/healthz"), "the shop to stop")


@pytest.mark.full
def test_keep_shows_oversold_orders_in_admin(kept_lab, browser):
    sold = int(re.search(r"no-lock +10 +(\d+) .* oversells", kept_lab.output)[1])
    page, url = browser.new_page(), f"{kept_lab.shop_url}/admin/orders/order/"
    page.goto(url)
    page.fill("[name=username]", "admin")
    page.fill("[name=password]", re.search(r"password (\S+)", kept_lab.output)[1])
    with page.expect_navigation(url=url):
        page.press("[name=password]", "Enter")
    assert page.locator("#result_list tbody tr", has_text=re.compile(r"no-lock(?!-run)")).count() == sold > 10


@pytest.mark.full
@pytest.mark.parametrize(("name", "expected"), [("no-lock", "oversold by"), ("redis-lock", "exact")])
def test_keep_opens_new_sale_for_each_locust_start(kept_lab, name, expected):
    command, port = shlex.split(re.search(rf"(?m)^{name}\n(.*)", kept_lab.output)[1]), find_free_port()
    with (
        run_process(
            [*command, "--web-port", port], cwd=kept_lab.directory, stderr=subprocess.DEVNULL
        ) as locust,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        wait_until(lambda: is_listening(port), "Locust", process=locust)
        for run_number in (1, 2):
            client.post("/swarm", data={"user_count": 40, "spawn_rate": 40}).raise_for_status()
            wait_until(
                lambda: (
                    (stats := client.get("/stats/requests").json())["state"] == "stopped" and stats["stats"]
                ),
                f"the end of run {run_number}",
            )
            assert f"of 10 units: {expected}" in client.get("/sale-result").json()["text"]


@pytest.mark.full
def test_partial_report_links_only_to_its_own_sections(kept_lab):
    report = (kept_lab.directory / "lab-report.html").read_text()
    assert set(re.findall(r'href="#(.*?)"', report)) == set(re.findall(r'id="(.*?)"', report))
    assert "<code>seckill lab short-lease</code>" in report  # The baseline of redis-lock, which was not run.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-lok"], "There is no scenario 'no-lok'. Choose from: no-lock, "),
        (["--lock", "no/such.py"], "Cannot read the file no/such.py"),
        (["--lock", __file__, "no-lock"], "--lock can be combined only with"),
        (["--lock", __file__, "--report", __file__], "Cannot write the report to"),
        (["--language", "zh", "no-lok"], "没有场景 'no-lok'"),
        (["--units", "0"], "'0' is not a whole number from 1"),
        (["--units", "5", "--buyers", "5"], "5 buyers cannot oversell 5 units"),
        (["--delay", "nan"], "'nan' is not a number of seconds"),
        (["--delay", "0.5", "--buyers", "1000"], "can be at most 300 seconds"),
        (["--report", "no/such/directory.html"], "Cannot write the report to no/such/directory.html"),
        (["--report", f"{__file__}/report.html"], "Cannot write the report to"),
    ],
)
def test_invalid_option_is_rejected_before_servers_start(arguments, message, monkeypatch):
    monkeypatch.delattr(os, "execv")  # It would replace pytest.
    with pytest.raises(CommandError, match=re.escape(message)):
        call_command("lab", "--language", "en", *arguments)


@pytest.mark.parametrize("page", ["lab.md", "lab.zh-CN.md"])
def test_documentation_has_row_for_every_scenario(page):
    rows = re.findall(r"(?m)^\| `([-a-z]+)` \|", (Path(__file__).parents[3] / "docs" / page).read_text())
    assert set(rows) >= SCENARIOS.keys()
