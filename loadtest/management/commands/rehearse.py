import logging
import signal
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from inventory.management.arguments import get_sale_by_slug, make_integer_parser
from inventory.models import MAX_UNITS
from loadtest.rehearse import RehearsalResult, run_rehearsal
from orders.rehearsal import copy_for_rehearsal, delete_rehearsal

MAX_PRINTED_PROBLEMS = 20


class Command(BaseCommand):
    help = "Load-test a temporary copy of a sale on the running shop, check every response, and clean up."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("sale", help="its slug; the sale itself is not touched")
        add("--url", type=parse_site_url, help="the shop; SECKILL_SITE_URL, or else the one that `up` runs")
        add(
            "--units",
            type=make_integer_parser(1, MAX_UNITS),
            help="over all variants; as many as the sale has",
        )
        add("--buyers", type=make_integer_parser(1, 100_000), help="three a unit, from 100 to 10,000")
        add("--at-once", type=make_integer_parser(1, 5000), default=100, help="connections; 100")
        add("--keep", action="store_true", help="leave the copy, to look at in the admin")

    def handle(self, *, sale: str, url: str | None, at_once: int, keep: bool, **options: Any) -> None:
        original, url = get_sale_by_slug(sale), url or get_shop_url()
        units = options["units"] or original.stock.units
        buyers = options["buyers"] or min(max(3 * units, 100), 10_000)
        logging.getLogger("orders").setLevel(logging.WARNING)  # Suppress one log line per payment.
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)  # Run the `finally` block on each of them.
        copy = copy_for_rehearsal(original, units=units, by="rehearse")
        try:
            self.stdout.write(f"{buyers:,} buyers, {at_once} at once, for {units:,} units of {copy} at {url}")
            self.stdout.flush()
            result = run_rehearsal(copy, url, buyer_count=buyers, connection_count=at_once)
            self.stdout.write(format_summary(result))
        finally:
            if not keep:
                delete_rehearsal(copy)
            self.stdout.write(f"Kept {copy}." if keep else "Deleted the copy, its orders and its buyers.")
        if result.problems:
            raise CommandError("\n".join(["The rehearsal failed.", *result.problems[:MAX_PRINTED_PROBLEMS]]))
        self.stdout.write("Passed: every response matches the stored orders, and the audit found nothing.")


def parse_site_url(text: str) -> str:
    site = urlsplit(text.rstrip("/"))
    if site.scheme not in ("http", "https") or not site.hostname or site.path or site.query or site.username:
        raise ArgumentTypeError("it must look like https://shop.example.com")
    return site.geturl()


def get_shop_url() -> str:
    try:
        return settings.SECKILL_SITE_URL or (settings.DATA_DIR / "address").read_text()
    except FileNotFoundError:
        raise CommandError(
            "No shop is running on this data directory. Run `seckill up`, or give --url."
        ) from None


def format_summary(result: RehearsalResult) -> str:
    log = result.log
    latency = ", ".join(
        f"p{percentile} {log.get_latency_seconds(percentile) * 1000:,.0f} ms" for percentile in (50, 95, 99)
    )
    lines = {
        "Responses": ", ".join(f"{count:,} {code}" for code, count in log.codes.most_common()),
        "Orders": f"{len(log.confirmed_orders):,} confirmed, "
        f"{result.paid_count:,} paid, {result.expired_count:,} expired",
        "Rate": f"{log.orders_per_second:,.0f} orders/s, {log.responses_per_second:,.0f} responses/s",
        "Latency": f"{latency}, slowest {log.get_latency_seconds(100) * 1000:,.0f} ms",
    }
    return "\n".join(f"{name:11}{text}" for name, text in lines.items())
