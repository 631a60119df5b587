"""Nginx's configuration and command line, the same in Compose, the drills and the tests."""

import grp
import os
import pwd
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.conf import settings
from django.template import Context, Engine

from orders.outcomes import Rejection
from seckill.http.responses import build_problem_response
from seckill.ops.processes import Server, find_executable, is_listening, run_process, wait_until
from seckill.server.gateway import render_busy_page

TEMPLATE = Path(__file__).with_name("nginx.conf.template")
MAX_UPSTREAM_CONNECTIONS = 8000  # Per web server. Above it, Nginx returns HTTP 503.


@dataclass(frozen=True, kw_only=True)
class Nginx:
    web: Sequence[str]  # Each is host:port.
    static: Path
    media: Path
    port: int
    hosts: Sequence[str] = ("127.0.0.1",)  # An IPv6 address is in brackets.
    tls: Path | None = None  # The directory with fullchain.pem and privkey.pem.
    tls_port: int = 8443
    balancers: Sequence[str] = ()  # Networks whose X-Forwarded headers are trusted.

    def prepare_command(self, directory: Path) -> list[object]:
        """Write the configuration into `directory`, which also holds Nginx's cache. Return the command."""
        (directory / "busy").mkdir(exist_ok=True)
        for language, _ in settings.LANGUAGES:
            (directory / "busy" / f"{language}.html").write_bytes(render_busy_page(language, None))
        values = {
            **asdict(self),
            "user": f"{pwd.getpwuid(os.geteuid()).pw_name} {grp.getgrgid(os.getegid()).gr_name}",
            "max_open_files": min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 32768),
            "max_connections": MAX_UPSTREAM_CONNECTIONS,
            "languages": [code for code, _ in settings.LANGUAGES],
        }
        for name, rejection in {"busy": Rejection.BUSY, "too_large": Rejection.TOO_LARGE}.items():
            _status, _headers, body = build_problem_response(rejection)
            values[name] = body.decode().replace("'", r"\'")  # Escaped for an Nginx string.
        context = Context(values, autoescape=False, use_l10n=False)
        (directory / "nginx.conf").write_text(Engine().from_string(TEMPLATE.read_text()).render(context))
        nginx = find_executable("nginx", extra_directories=[Path("/usr/sbin")])
        return [nginx, "-e", "stderr", "-p", directory, "-c", "nginx.conf"]

    @contextmanager
    def run(self, **options: Any) -> Iterator[Server]:
        """Run Nginx in a temporary directory until the block exits. `options` are passed to Popen."""
        with (
            TemporaryDirectory() as directory,
            run_process(self.prepare_command(Path(directory)), **options) as process,
        ):
            wait_until(lambda: is_listening(self.port), "Nginx", process=process)
            yield Server(f"http://127.0.0.1:{self.port}", self.port, process)
