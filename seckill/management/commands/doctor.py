from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from seckill.health.checks import check_mail_server
from seckill.health.runner import CHECKS, run_check, run_checks


class Command(BaseCommand):
    help = "Check this deployment, and print a remedy for each problem. Run it with the shop's environment."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--only", choices=CHECKS, help="run one check, as a container's health check")

    def handle(self, *, only: str | None, **options: Any) -> None:
        results = {only: run_check(CHECKS[only][0])} if only else run_checks()
        if not only and "smtp" in settings.EMAIL_BACKEND:  # Too slow for /readyz, so it is not in CHECKS.
            results["mail_server"] = run_check(check_mail_server)
        styles = {"ok": self.style.SUCCESS, "failed": self.style.ERROR}
        for name, result in results.items():
            status = styles.get(result.status, self.style.WARNING)(f"{result.status:9}")
            self.stdout.write(f"{status}{name:13}{result.found}")
            if result.remedy:
                self.stdout.write(f"{'':22}{result.remedy}")
        if failed := [name for name, result in results.items() if result.status == "failed"]:
            raise CommandError(f"Failed: {', '.join(failed)}")
