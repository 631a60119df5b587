import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from inventory.management.arguments import make_integer_parser, parse_port
from seckill.data_directory import ensure_data_directory
from seckill.ops.nginx import Nginx
from seckill.ops.services import build_beat_command, build_web_command, build_worker_command


class Command(BaseCommand):
    help = "Execute one process of a deployment, under a container or a service manager."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        roles = parser.add_subparsers(dest="role", required=True)
        web = roles.add_parser("web", help="the API routes and Django")
        roles.add_parser("worker", help="expiry, refunds, mail and the other periodic tasks")
        roles.add_parser("beat", help="schedules the periodic tasks; run exactly one")
        nginx = roles.add_parser("nginx", help="static files, a short cache and limits, as a reverse proxy")
        for listener, port in ((web, 8000), (nginx, 8080)):
            listener.add_argument(
                "--host", default="127.0.0.1", help="the address to listen on; for nginx, a list"
            )
            listener.add_argument("--port", type=parse_port, default=port)
        web.add_argument(
            "--workers", type=make_integer_parser(1, 64), default=1, help="processes; one for each core"
        )
        nginx.add_argument("web", nargs="+", metavar="HOST:PORT", help="the web servers")
        nginx.add_argument(
            "--tls", default="", metavar="DIRECTORY", help="holds fullchain.pem and privkey.pem"
        )
        nginx.add_argument("--tls-port", type=parse_port, default=8443)

    def handle(self, *, role: str, **options: Any) -> None:
        ensure_data_directory(settings.DATA_DIR)
        if role == "web":
            command = build_web_command(options["port"], options["workers"], host=options["host"])
        elif role == "nginx":
            command = build_nginx(options).prepare_command(ensure_data_directory(settings.DATA_DIR / "nginx"))
        else:
            command = build_worker_command() if role == "worker" else build_beat_command(settings.DATA_DIR)
        os.execv(str(command[0]), [str(argument) for argument in command])


def build_nginx(options: dict[str, Any]) -> Nginx:
    tls = Path(options["tls"]).resolve() if options["tls"] else None
    for name in ("fullchain.pem", "privkey.pem"):
        if tls and not os.access(tls / name, os.R_OK):
            raise CommandError(f"{tls / name} is missing, or user {os.geteuid()} may not read it")
    return Nginx(
        **{name: options[name] for name in ("web", "port", "tls_port")},
        hosts=options["host"].split(","),
        tls=tls,
        static=settings.STATIC_ROOT,
        media=settings.MEDIA_ROOT,
        balancers=settings.SECKILL_TRUSTED_PROXIES,
    )
