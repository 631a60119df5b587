from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, call_command

from seckill.data_directory import ensure_data_directory
from seckill.ops.bootstrap import prepare_shop


class Command(BaseCommand):
    help = "Run once before each release starts: check, migrate, create an admin, collect static files."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        ensure_data_directory(settings.DATA_DIR)
        call_command("check", deploy=settings.SECKILL_PRODUCTION, fail_level="WARNING")
        prepare_shop(demo=settings.SECKILL_DEMO)
        call_command("collectstatic", interactive=False, verbosity=0)
