"""Install the package from a git URL into a new virtual environment, and run it outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest

from seckill.ops.processes import find_free_port, is_http_ready, run_process, wait_until
from tests.deploy.compose import ROOT

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


def run_git(directory, *arguments):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", directory, *author, *arguments], text=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of only the files in the Docker build context, which also tests .dockerignore."""
    directory = tmp_path_factory.mktemp("source")
    included_paths = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    for name in run_git(
        ROOT, "ls-files", "--cached", "--others", "--exclude-standard", *included_paths
    ).splitlines():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    for step in (["init"], ["add", "."], ["commit", "--message", "Release"]):
        run_git(directory, *step)
    return directory


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    install = ["install", "--quiet", "--no-compile", "--constraint", source / "requirements.txt"]
    subprocess.run([directory / "bin/pip", *install, f"git+{source.as_uri()}"], check=True)
    return directory


@pytest.fixture
def process_options(tmp_path):
    return {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"], "SECKILL_DATA_DIR": str(tmp_path / "data")}}


def test_wheel_contains_every_package_file(source, installed):
    [packages] = installed.glob("lib/*/site-packages")
    files = [name for name in run_git(source, "ls-files").splitlines() if "/" in name]
    assert {".html", ".css", ".js", ".mo", ".lua", ".template"} <= {Path(name).suffix for name in files}
    assert [name for name in files if not (packages / name).is_file()] == []


def test_up_serves_pages_static_files_and_translations(installed, process_options):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        run_process(
            [installed / "bin/seckill", "up", "--port", port, "--workers", 1], **process_options
        ) as up,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as http,
    ):
        wait_until(lambda: is_http_ready(f"{url}/healthz"), "the shop", timeout_seconds=120, process=up)
        english, chinese = (
            http.get("/sales/kettle/", params={"lang": code}).text for code in ("en", "zh-hans")
        )
        assert "Sign in" in english
        assert "Sign in" not in chinese
        files = set(re.findall(r'"(/(?:static|media)/[^"]+)"', english))
        assert {http.get(path).status_code for path in files} == {200}
        assert http.get("/api/sales/lamp").json()["units_left"] == 0  # Selling them needed the Lua scripts.


def test_lowest_declared_versions_serve_sign_in_and_metrics(source, process_options, tmp_path):
    requirements = tomllib.loads((source / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [requirement.replace(">=", "==") for requirement in requirements]
    directory, port = tmp_path / "environment", find_free_port()
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([directory / "bin/pip", "install", "--quiet", "--no-compile", source, *lowest], check=True)
    process_options["env"]["SECKILL_METRICS_TOKEN"] = "token"
    url = f"http://127.0.0.1:{port}"
    command = [directory / "bin/seckill", "up", "--port", port, "--workers", 1]
    with (
        run_process(command, **process_options) as up,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as http,
    ):
        wait_until(lambda: is_http_ready(f"{url}/healthz"), "the shop", timeout_seconds=120, process=up)
        email, password = "buyer@example.com", "a long password"
        for path, form in [
            ("/accounts/signup/", {"email": email, "password1": password}),
            ("/accounts/login/", {"login": email, "password": password}),
        ]:
            http.cookies.clear()
            form["csrfmiddlewaretoken"] = http.get(path).cookies["csrftoken"]
            assert http.post(path, data=form).status_code == 302
            assert "sessionid" in http.cookies
        assert "seckill_units" in http.get("/metrics", headers={"Authorization": "Bearer token"}).text


def test_the_lab_runs(installed, process_options):
    lab = [installed / "bin/seckill", "lab", "no-lock", "checkout", "--json"]
    no_lock, checkout = json.loads(subprocess.check_output(lab, **process_options))
    assert no_lock["units_sold"] > no_lock["units"]
    assert checkout["units_sold"] == checkout["units"]
    assert "no-lock" in (process_options["cwd"] / "lab-report.html").read_text()
