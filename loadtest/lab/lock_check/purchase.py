"""The code that runs in a buyer process: a read-then-write of the stock, inside the user's lock.

It imports no Django, so that forking a buyer is cheap. After each message to the parent it waits for an
acknowledgement, which makes every message a barrier.
"""

import os
import signal
import sqlite3
import sys
import time
import traceback
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

RETRY_DELAY_SECONDS = 0.05
UNIT_COUNT = 5
SCHEMA = f"""
    CREATE TABLE stock (available INTEGER, fencing_token INTEGER);
    CREATE TABLE orders (id INTEGER PRIMARY KEY);
    INSERT INTO stock VALUES ({UNIT_COUNT}, NULL);
"""


def connect_to_store(path: Path) -> sqlite3.Connection:
    store = sqlite3.connect(path, timeout=60)
    store.execute("PRAGMA synchronous = OFF")  # The file is temporary, and no fault stops the machine.
    return store


class BuyerProcess:
    def __init__(
        self, pipe: Connection, lock_file: Path, redis_url: str, lock_name: str, store_path: Path
    ) -> None:
        self.pipe, self.lock_file, self.store_path = pipe, lock_file, store_path
        self.redis_url, self.lock_name = redis_url, lock_name

    def run(self) -> None:
        for descriptor in (1, 2):  # The user's prints and logs must not mix with the lab's output.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        signal.signal(signal.SIGUSR1, lambda _number, frame: self.report_hang(traceback.extract_stack(frame)))
        try:
            acquire_lock = self.load_function()
            while True:
                self.send_message("is idle")
                while not self.try_purchase(acquire_lock):
                    time.sleep(RETRY_DELAY_SECONDS)
        except BaseException as error:
            self.send_message("error: raises", self.describe_error(error))

    def load_function(self) -> Any:
        """Import the file after the fork, so that each process has its own module-level state."""
        sys.path.append(str(self.lock_file.parent))  # Last, so that a file named redis.py shadows nothing.
        sys.dont_write_bytecode = True
        loader = SourceFileLoader("user_lock", str(self.lock_file))
        spec = spec_from_loader(loader.name, loader)
        assert spec
        module = sys.modules[loader.name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException as error:
            self.send_message("error: import", self.describe_error(error))
        if not callable(function := getattr(module, "acquire_lock", None)):
            self.send_message("error: no function")
        return function

    def try_purchase(self, acquire_lock: Any) -> bool:
        """Return False if the lock raised before the critical section, as it does on a timeout."""
        has_entered = False
        try:
            lock = acquire_lock(self.redis_url, self.lock_name)
            if not isinstance(lock, AbstractContextManager):
                self.send_message("error: no context manager", type(lock).__name__)
            with lock as token:
                has_entered = True
                if token is not None and not (type(token) is int and abs(token) < 2**63):
                    self.send_message("error: token", repr(token))
                self.sell_unit(token)
        except (NameError, ImportError):
            raise  # A mistake in the file, never a reaction to a fault.
        except Exception as error:
            self.send_message("raises", self.describe_error(error))
        return has_entered

    def sell_unit(self, token: int | None) -> None:
        self.send_message("enters")
        store = connect_to_store(self.store_path)
        # Store the token before the read. Otherwise a stale holder could write between this read and write.
        with store:
            store.execute(
                "UPDATE stock SET fencing_token = :t WHERE COALESCE(fencing_token, :t) <= :t", {"t": token}
            )
        [(available,)] = store.execute("SELECT available FROM stock").fetchall()
        self.send_message("reads", available)
        with store:
            is_written = store.execute(
                "UPDATE stock SET available = :left WHERE :left >= 0 AND (:t IS NULL OR fencing_token = :t)",
                {"left": available - 1, "t": token},
            ).rowcount
            if is_written:
                store.execute("INSERT INTO orders DEFAULT VALUES")
        store.close()
        if is_written:
            self.send_message("writes", available - 1)
        else:
            self.send_message("write is rejected")

    def send_message(self, kind: str, value: object = None) -> None:
        """The parent never acknowledges an "error: " message, so sending one does not return."""
        self.pipe.send((kind, value))
        self.pipe.recv()

    def report_hang(self, frames: traceback.StackSummary) -> None:
        self.send_message("error: hangs", self.format_location(frames))

    def describe_error(self, error: BaseException) -> str:
        location = self.format_location(traceback.extract_tb(error.__traceback__))
        return f"{type(error).__name__}: {error}{location}"

    def format_location(self, frames: traceback.StackSummary) -> str:
        """Format the innermost of `frames` that is in the user's file, if there is one."""
        for frame in reversed(frames):
            if frame.filename == str(self.lock_file):
                return f"\n  {self.lock_file.name}:{frame.lineno}: {frame.line}"
        return ""
