from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from inventory.management.arguments import parse_port
from seckill.management.commands import up
from seckill.ops.services import build_web_command

PACKAGES = ("seckill", "orders", "inventory", "locks")


def parse_local_address(address: str) -> int:
    return parse_port(address.removeprefix("127.0.0.1:").removeprefix("localhost:"))


class Command(up.Command):
    help = "Like `up`, with one web process that restarts when the code changes."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "port", nargs="?", type=parse_local_address, default=8000, help="8000 or 127.0.0.1:8000"
        )
        parser.add_argument("--noreload", action="store_true")

    def handle(self, *, port: int, **options: Any) -> None:
        # Watch only the packages, or writing an export into the checkout would restart the server.
        reload_paths = [f"--reload-paths={settings.PACKAGE_DIR.with_name(name)}" for name in PACKAGES]
        reload = [] if options["noreload"] else ["--reload", *reload_paths]
        self.run_shop(port, [*build_web_command(port, 1), *reload], demo=settings.SECKILL_DEMO)
