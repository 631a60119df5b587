"""The data directory: the SQLite file, the secret key, uploads and the private Redis's socket.

Each is created on first use, so importing the settings writes nothing.
"""

import hashlib
import os
import secrets
import sqlite3
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured

MAX_SOCKET_PATH_BYTES = 100  # The kernel's limit is 104 or 108.


def ensure_data_directory(directory: Path) -> Path:
    """Give `directory` mode 0700 if it is new or empty. One that holds files keeps its mode."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if directory.stat().st_uid == os.geteuid() and not any(directory.iterdir()):
            directory.chmod(0o700)
        validate_ownership(directory)
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot use {directory} as SECKILL_DATA_DIR: {error.strerror}") from error
    return directory


def validate_ownership(directory: Path) -> None:
    """Reject a directory in which any other user could plant a secret key or a Redis socket."""
    status = directory.stat()
    if status.st_uid != os.geteuid():
        raise ImproperlyConfigured(f"{directory} belongs to another user. Set SECKILL_DATA_DIR.")
    if status.st_mode & stat.S_IWOTH:
        raise ImproperlyConfigured(f"{directory} is world-writable. Set another SECKILL_DATA_DIR.")


def restrict_to_owner(*paths: Path) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if path.stat().st_mode & 0o077:
                path.chmod(0o600)


class PrivateSqliteConnection(sqlite3.Connection):
    """Keeps the database file at mode 0600, which SQLite copies to the WAL files that it creates."""

    def __init__(self, database: Path, **options: Any) -> None:
        ensure_data_directory(database.parent)
        # Never open an existing file: closing it would release this process's POSIX locks on it.
        with suppress(FileExistsError):
            database.touch(mode=0o600, exist_ok=False)
        restrict_to_owner(database, Path(f"{database}-wal"), Path(f"{database}-shm"))
        super().__init__(database, **options)


def load_or_create_secret(path: Path) -> str:
    ensure_data_directory(path.parent)
    if not path.exists():
        # link() is atomic and fails if `path` exists, so concurrent processes all read the same secret.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file, suppress(FileExistsError):
            temporary_file.write(secrets.token_urlsafe(48))
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            path.hardlink_to(temporary_file.name)
    restrict_to_owner(path)
    return path.read_text()


def get_redis_socket_path(directory: Path) -> Path:
    if len(os.fsencode(directory / "redis.sock")) > MAX_SOCKET_PATH_BYTES:
        directory = Path("/tmp", f"seckill-{hashlib.sha256(bytes(directory)).hexdigest()[:16]}")
        with suppress(FileNotFoundError):
            validate_ownership(directory)
    return directory / "redis.sock"
