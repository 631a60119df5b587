"""Backup and restore. A backup is a directory with the database, pictures and generated secret key."""

import hashlib
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from allauth.account.models import EmailAddress
from django.conf import settings
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.models import Max
from django.utils import timezone
from psycopg.conninfo import make_conninfo
from redis import RedisError

from inventory.models import LedgerReason, Sale
from inventory.stock import update_stock
from orders.counters import clear_counters
from orders.nonces import revoke_all_passes
from seckill.data_directory import ensure_data_directory
from seckill.ops.processes import find_executable

DATABASE_FILENAMES = {"sqlite": "shop.sqlite3", "postgresql": "shop.pgdump"}
# Exists from the load until the sales are paused, so that `up` and `prepare` complete an interrupted restore.
RESTORE_MARKER_TABLE = "seckill_pending_restore"
EMAIL_ADDRESS_ID_GAP = 10_000_000
SET_EMAIL_ADDRESS_SEQUENCE = {
    "postgresql": ["SELECT setval(pg_get_serial_sequence('account_emailaddress', 'id'), {last_id})"],
    "sqlite": [
        "DELETE FROM sqlite_sequence WHERE name = 'account_emailaddress'",
        "INSERT INTO sqlite_sequence VALUES ('account_emailaddress', {last_id})",
    ],
}


def create_backup(directory: Path) -> None:
    """Copy one database snapshot, which is safe during a sale. `directory` appears only when complete."""
    if directory.exists():
        raise CommandError(f"{directory} exists already. Name a new directory.")
    if not connection.introspection.table_names():
        raise CommandError("The database is empty. Check DATABASE_URL and SECKILL_DATA_DIR.")
    with TemporaryDirectory(dir=directory.parent, prefix=".unfinished-") as temporary_directory:
        staging_directory = Path(temporary_directory, "backup")
        staging_directory.mkdir(mode=0o700)
        database = staging_directory / DATABASE_FILENAMES[connection.vendor]
        if connection.vendor == "sqlite":
            connection.cursor().execute("VACUUM INTO %s", [str(database)])
        else:
            run_postgresql_client("pg_dump", "--format=custom", f"--file={database}")
        (staging_directory / "SHA256SUMS").write_text(build_checksum_line(database))
        # After the snapshot, because a picture is written before the row that references it.
        copy_data_files(settings.DATA_DIR, staging_directory)
        os.sync()
        staging_directory.rename(directory)


def restore_backup(directory: Path) -> None:
    """Load the backup in `directory`. The database must be empty, so that a mistake overwrites nothing."""
    database = directory.resolve() / DATABASE_FILENAMES[connection.vendor]
    if not database.is_file():
        raise CommandError(
            f"{directory} is not a backup of {connection.display_name}: it has no {database.name}."
        )
    # SQLite would load a truncated file without an error.
    if (directory / "SHA256SUMS").read_text() != build_checksum_line(database):
        raise CommandError(f"{database} is damaged: its checksum is not that in SHA256SUMS.")
    if set(connection.introspection.table_names()) - {RESTORE_MARKER_TABLE}:
        raise CommandError("The database is not empty. Restore into a new one, or a new SECKILL_DATA_DIR.")
    copy_data_files(directory, ensure_data_directory(settings.DATA_DIR))
    create_marker = f"CREATE TABLE IF NOT EXISTS {RESTORE_MARKER_TABLE} (id integer)"
    if connection.vendor == "sqlite":
        with (
            closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as source,
            closing(sqlite3.connect("")) as temporary_database,
        ):
            source.backup(temporary_database)
            temporary_database.execute(create_marker)
            temporary_database.backup(connection.connection)
    else:
        connection.cursor().execute(create_marker)
        options = ("--single-transaction", "--no-owner", "--no-privileges")
        run_postgresql_client("pg_restore", *options, str(database))
    call_command("migrate", verbosity=0)
    finish_pending_restore()


def finish_pending_restore() -> None:
    """Pause sales and revoke credentials if the database is marked as restored. Run it after `migrate`."""
    if RESTORE_MARKER_TABLE not in connection.introspection.table_names():
        return
    with suppress(RedisError):  # Redis may not run yet. A cached session expires within a minute anyway.
        cache.clear()  # Includes the cached sessions and pages.
        clear_counters()
    with transaction.atomic(), connection.cursor() as cursor:
        # No product lock is needed: no web process runs yet, and update_stock increments the stock version.
        sales = list(Sale.objects.filter(closes_at__gt=timezone.now()).order_by("slug"))
        for sale in sales:
            update_stock(sale, LedgerReason.PAUSED, by="restore", note="Restored from a backup", paused=True)
        revoke_all_passes()
        Session.objects.all().delete()  # The backup holds sessions that were signed out after it was made.
        # A confirmation link signs only an EmailAddress id. Skip past the ids issued after the backup,
        # or an old link would verify the next address to get that id.
        last_id = (EmailAddress.objects.aggregate(last=Max("pk"))["last"] or 0) + EMAIL_ADDRESS_ID_GAP
        for statement in SET_EMAIL_ADDRESS_SEQUENCE[connection.vendor]:
            cursor.execute(statement.format(last_id=last_id))
        cursor.execute(f"DROP TABLE {RESTORE_MARKER_TABLE}")
    print("Restored. All earlier passes and sessions are revoked.")
    if sales:
        print(f"Paused every sale that has not closed: {', '.join(sale.slug for sale in sales)}")
        print("Orders placed after the backup are missing, and their units count as available.")
        print("Withdraw those units with `seckill restock SALE -N`, then run `seckill resume SALE`.")


def build_checksum_line(path: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"


def copy_data_files(source: Path, target: Path) -> None:
    if (source / "media").exists():
        shutil.copytree(source / "media", target / "media", dirs_exist_ok=True)
    if (source / "secret-key").exists():
        shutil.copy(source / "secret-key", target)


def run_postgresql_client(name: str, *arguments: str) -> None:
    """Run the client program `name`, with the password in PGPASSWORD instead of the command line."""
    database = connection.settings_dict
    # OPTIONS can hold the host and port from the URL's query. Without them libpq uses its default server.
    parameters = {"dbname": database["NAME"], **database["OPTIONS"], "options": "", "pool": None}
    parameters |= {
        part.lower(): database[part] for part in ("HOST", "PORT", "USER", "PASSWORD") if database[part]
    }
    password = {"PGPASSWORD": str(parameters.pop("password"))} if "password" in parameters else {}
    conninfo = make_conninfo(**{part: value for part, value in parameters.items() if value})
    command = [find_executable(name), "--no-password", f"--dbname={conninfo}", *arguments]
    result = subprocess.run(command, env=os.environ | password, capture_output=True, text=True)
    if result.returncode:
        raise CommandError(result.stderr.strip())
