import json
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management import BaseCommand, CommandError

from locks.django.labels import describe_locks
from locks.django.manager import shared_manager
from locks.django.models import Cause
from locks.django.removals import force_release, remove_stale_locks
from locks.protocol import Holder


class Command(BaseCommand):
    help = "List the held locks, with each one's holder, age and waiter count."

    def add_arguments(self, parser: ArgumentParser) -> None:
        modes = parser.add_mutually_exclusive_group()
        modes.add_argument("--json", action="store_true", help="print JSON, with each holder's token")
        modes.add_argument("--sweep", action="store_true", help="remove the stale locks now")
        modes.add_argument("--release", nargs=2, metavar=("NAME", "TOKEN"), help="force-release a lock")

    def handle(self, *, release: tuple[str, str] | None, **options: Any) -> str:
        if release:
            if not force_release(*release, by="command line"):
                raise CommandError(f"That token does not hold {release[0]!r}. Nothing was released.")
            return f"Released {release[0]}"
        if options["sweep"]:
            return "\n".join(f"Removed {removal}" for removal in remove_stale_locks()) or "No lock is stale."
        holders = shared_manager().holders()
        if options["json"]:
            return json.dumps([asdict(holder) | {"process": holder.process} for holder in holders])
        return format_table(holders) if holders else "No lock is held."


def format_table(holders: list[Holder]) -> str:
    descriptions = describe_locks(holder.name for holder in holders)
    rows = [["Lock", "Holder", "Age", "Lease left", "Waiters", "State"]]
    rows += [
        [
            descriptions[holder.name] + (" (reader)" if holder.shared else ""),
            holder.process,
            *("-" if seconds is None else f"{seconds:.1f} s" for seconds in (holder.age, holder.lease_left)),
            "-" if holder.waiters is None else str(holder.waiters),
            str(Cause(holder.stale).label) if holder.stale else "Healthy",
        ]
        for holder in holders
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
