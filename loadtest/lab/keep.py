"""`--keep`: leaves the lab's shop running, with an admin account and a new sale for each Locust run."""

import secrets
import shlex
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

from django.contrib.auth.models import User
from django.db import close_old_connections
from django.utils.translation import gettext as _

from loadtest.crowd import LOCUSTFILE
from loadtest.harness.shop import Shop
from loadtest.lab.result import ScenarioResult
from loadtest.lab.scenario import ScenarioRun
from seckill.ops.processes import find_executable


def keep_shop_running(results: list[ScenarioResult], shop: Shop) -> None:
    """Serve until Ctrl-C. On each press of Start, Locust POSTs to /SCENARIO for a new sale's passes."""
    repeatable = {each.name: each for each in results if each.counts and not each.counts.uses_extra_servers}
    run_numbers = count(1)

    class PassesHandler(BaseHTTPRequestHandler):
        timeout = 5  # The server has one thread, which an idle connection must not block.

        def do_POST(self) -> None:
            if not (result := repeatable.get(self.path.removeprefix("/"))):
                return self.send_error(HTTPStatus.NOT_FOUND)
            body = create_passes(result, shop, next(run_numbers)).encode()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            """Keep the printed instructions on the screen."""

    password, urls = secrets.token_urlsafe(12), shop.wait_for_urls()
    User.objects.create_superuser("admin", password=password)
    with HTTPServer(("127.0.0.1", 0), PassesHandler) as server, suppress(KeyboardInterrupt):
        lines = [
            "",
            _("The lab's shop is still running. Ctrl-C stops it and deletes its data."),
            _("Sales     {url}").format(url=f"{urls[0]}/admin/inventory/sale/"),
            _("Orders    {url}").format(url=f"{urls[0]}/admin/orders/order/"),
            _("Sign in   admin, with the password {password}").format(password=password),
        ]
        if repeatable:
            lines += [
                "",
                _("Run a command below and open Locust's page. Each press of Start opens a new sale."),
            ]
        for name, result in repeatable.items():
            command = [
                *(find_executable("locust"), "-f", str(LOCUSTFILE), "--web-host", "127.0.0.1"),
                *("--host", ",".join(urls[: result.scenario.server_count]), "--retry-for", "120"),
                *("--passes", f"http://127.0.0.1:{server.server_port}/{name}"),
            ]
            lines += ["", name, f"  {shlex.join(command)}"]
        print(*lines, sep="\n", file=sys.stderr, flush=True)
        server.serve_forever()


def create_passes(result: ScenarioResult, shop: Shop, run_number: int) -> str:
    """Open new sales that use the strategy of `result`, and return a `SALE PASS` line per buyer."""
    close_old_connections()
    scenario = result.scenario
    run = ScenarioRun(f"{result.name}-run-{run_number}", scenario, result.size, shop)
    # The barriers of a scenario with its own `execute` wait for a fault, which nothing injects here.
    run.publish_plan(barriers=scenario.barriers if scenario.execute is ScenarioRun.send_load else ())
    return "".join(run.crowd.format_pass_lines())
