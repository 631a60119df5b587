"""One trial: a new Redis and stock row, and buyer processes that the lab advances step by step.

A step is a Redis command of the acquisition or the release, the read, or the write. A buyer advances until
it reaches a given step or is observed to wait for the lock, so a slow machine changes no interleaving.
"""

import multiprocessing
import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop
from redis import Redis

from loadtest.harness.servers import run_redis
from loadtest.lab.lock_check.proxy import Command, run_command_proxy
from loadtest.lab.lock_check.purchase import SCHEMA, BuyerProcess, connect_to_store
from loadtest.lab.replication import run_replicated_redis
from loadtest.lab.trace import LAB_LANE, Event

HANG_TIMEOUT_SECONDS = 20
SILENCE_TIMEOUT_SECONDS = 10  # Detects a buyer that waits without sending commands, as on a file lock.
MAX_EXTRA_STEPS = 8  # Detects a buyer that polls with replies that never repeat.
SETUP_COMMANDS = {"AUTH", "CLIENT", "COMMAND", "CONFIG", "HELLO", "INFO", "MULTI", "PING", "SCRIPT", "SELECT"}
BLOCKING_COMMANDS = {"BLMOVE", "BLMPOP", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZPOPMAX", "BZPOPMIN", "XREAD"}
BLOCKING_COMMANDS |= {"PSUBSCRIBE", "SSUBSCRIBE", "SUBSCRIBE"}
ERROR_MESSAGES = {
    "error: import": gettext_noop("The file failed to import. {detail}"),
    "error: no function": gettext_noop("The file defines no function acquire_lock(redis_url, name)."),
    "error: no context manager": gettext_noop(
        "acquire_lock returned a {detail}, not a context manager. Define it with def and @contextmanager."
    ),
    "error: token": gettext_noop("acquire_lock must yield a 64-bit integer or None, but yielded {detail}."),
    "error: raises": gettext_noop("acquire_lock raised {detail}"),
    "error: hangs": gettext_noop(
        "The file hangs: no progress for {seconds} s, with no other holder.{detail}"
    ),
    "error: exits": gettext_noop("The process that ran the file exited unexpectedly (status {detail})."),
}


class LockFileError(Exception):
    """The user's file cannot be tested. The message names the cause."""


class Step(NamedTuple):
    name: str  # A command's name, "reads" or "writes".
    key: bytes = b""  # A command's first argument.
    reply: str = ""


@dataclass
class Subject:
    """The lock under test. The fault-free run fills in `steps` and `lease_seconds`."""

    path: Path
    steps: list[str] = field(default_factory=list)
    lease_seconds: float | None = None  # None if the lock never expires.
    cancelled: threading.Event = field(default_factory=threading.Event)

    @property
    def acquire_steps(self) -> list[str]:
        return self.steps[: self.steps.index("reads")]


class Trial(ExitStack):
    def __init__(self, subject: Subject, *, needs_replica: bool = False) -> None:
        super().__init__()
        self.subject, self.needs_replica = subject, needs_replica or "WAIT" in subject.steps
        self.lock_name = f"product:{secrets.token_hex(4)}"  # Unique, in case the lock also uses files.
        self.condition = threading.Condition()  # Guards the state of the trial and of its buyers.
        self.events: list[Event] = []
        self.readers: set[str] = set()  # The buyers that have read and not yet written.
        self.error: LockFileError | None = None
        self.has_overlap = self.is_inconclusive = False

    def __enter__(self) -> Self:
        self.store_path = Path(self.enter_context(TemporaryDirectory()), "store.sqlite3")
        with closing(connect_to_store(self.store_path)) as store:
            store.executescript(SCHEMA)
        if self.needs_replica:
            self.replication = self.enter_context(run_replicated_redis())
            self.replication.wait_for_replica()
            self.port = self.replication.master.port
        else:
            self.port = self.enter_context(run_redis()).port
        self.redis = self.enter_context(Redis("127.0.0.1", self.port, socket_timeout=60))
        return self

    def start_buyers(self, names: str) -> list["Buyer"]:
        """Start one process per letter, and wait for the imports, so that they do not use up a lease."""
        buyers = [Buyer(self, name) for name in names]
        for buyer in buyers:
            buyer.wait_or_report_hang("is idle")
        return buyers

    def record_event(self, kind: str) -> None:
        self.events.append(Event(LAB_LANE, kind))

    def sleep_for_leases(self, lease_count: float, extra_seconds: float = 0.1) -> None:
        """Only the minimum duration matters, so a late wake-up changes no verdict."""
        if self.subject.cancelled.wait(lease_count * (self.subject.lease_seconds or 0) + extra_seconds):
            raise CancelledError

    def read_counts(self) -> tuple[int, int]:
        """Return the number of orders and the stock counter."""
        with closing(connect_to_store(self.store_path)) as store:
            [(order_count, available)] = store.execute(
                "SELECT (SELECT COUNT(*) FROM orders), available FROM stock"
            )
        return order_count, available


class Buyer:
    """The parent's handle on one buyer process, which reaches Redis through a proxy of its own."""

    def __init__(self, trial: Trial, name: str) -> None:
        self.trial, self.name, self.condition = trial, name, trial.condition
        self.state = "starts"  # Then "is idle", "acquires", "enters", "reads", "releases", "is idle" again.
        self.steps: list[Step] = []
        self.renewal_count = 0  # Commands sent during the critical section. They are not steps.
        self.last_exception = ""
        self._stop_after_step: int | None = None
        self._is_stopped = self._is_write_held = self._is_blocked = self._is_killed = False
        self._has_raised = False
        self._event_keys: set[tuple[str, str, int | None]] = set()
        port = trial.enter_context(run_command_proxy(trial.port, self._before_command, self._after_command))
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["redis", BuyerProcess.__module__])
        self._pipe, child_pipe = context.Pipe()
        url = f"redis://127.0.0.1:{port}/0"
        child = BuyerProcess(child_pipe, trial.subject.path, url, trial.lock_name, trial.store_path)
        self._process = context.Process(target=child.run)
        with child_pipe:
            self._process.start()
        # The shell kills the buyer when its input closes, even if the lab itself is killed by SIGKILL.
        command = ["sh", "-c", f"read _; kill -s KILL {self._process.pid} 2>/dev/null"]
        self._killer = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        trial.callback(self.kill_process)
        threading.Thread(target=self._receive_messages, daemon=True).start()

    def start_purchase(self) -> Self:
        """Start a purchase, which pauses before its write. Follow this call with a `run_` method."""
        with self.condition:
            self.state, self.steps = "acquires", []
            self._is_write_held = self._is_stopped = True
        return self

    def run_steps(self, step_count: int) -> None:
        """Send SIGSTOP right after step number `step_count`, before the process receives its result."""
        self._stop_after_step = step_count
        self._run_until(lambda: self._is_stopped, hold_write=False)
        self._stop_after_step = None

    def run_until_read(self) -> None:
        """The process keeps running, with its background threads, but does not write."""
        self._run_until(lambda: self.state == "reads", hold_write=True)

    def run_to_end(self) -> bool:
        """Return False if the buyer is waiting for the lock instead."""
        self._run_until(lambda: False, hold_write=False)
        return self.state == "is idle"

    def resume_process(self, *, hold_write: bool) -> None:
        with self.condition:
            self._is_write_held, self._is_stopped, self._has_raised = hold_write, False, False
            self._send_signal(signal.SIGCONT)
            self.condition.notify_all()

    def kill_process(self) -> None:
        with self.condition:
            if not self._is_killed:
                self._killer.communicate()
            self._is_killed = True
            self.trial.readers.discard(self.name)
            self.condition.notify_all()

    def wait_or_report_hang(self, state: str) -> None:
        """Wait for `state`. No other buyer holds the lock, so an exception or a timeout is an error."""
        with self.condition:
            self.condition.wait_for(
                lambda: self.trial.error or self.last_exception or self.state == state, HANG_TIMEOUT_SECONDS
            )
            if self.last_exception:
                raise build_error("error: raises", self.last_exception)
            if self.state != state and not self.trial.error:
                self._send_signal(signal.SIGUSR1)  # The process replies with its current line.
                self.condition.wait_for(lambda: self.trial.error, SILENCE_TIMEOUT_SECONDS)
                raise self.trial.error or build_error("error: hangs", "")
            if self.trial.error:
                raise self.trial.error

    def _run_until(self, is_reached: Callable[[], bool], *, hold_write: bool) -> None:
        """Also return when the purchase ends, or when the buyer is waiting for the lock."""
        with self.condition:
            first_index = len(self.steps)
            self.resume_process(hold_write=hold_write)
            self.condition.wait_for(
                lambda: (
                    self.trial.error
                    or self.state == "is idle"
                    or is_reached()
                    or self._is_waiting(first_index)
                ),
                SILENCE_TIMEOUT_SECONDS,
            )
            if self.trial.error:
                raise self.trial.error

    def _is_waiting(self, first_index: int) -> bool:
        """Whether the steps from `first_index` on show that the lock was denied."""
        new_steps = self.steps[first_index:]
        extra_count = len(new_steps) - len(self.trial.subject.acquire_steps)
        is_polling = extra_count > (0 if len(set(new_steps)) < len(new_steps) else MAX_EXTRA_STEPS)
        return self.state == "acquires" and (is_polling or self._is_blocked or self._has_raised)

    def _before_command(self, command: Command) -> None:
        name = command[0].decode(errors="replace").upper()
        with self.condition:
            self.condition.wait_for(lambda: self._is_killed or not self._is_stopped)
            if self._is_killed:
                raise ConnectionAbortedError
            if name in BLOCKING_COMMANDS and name not in self.trial.subject.steps:
                self._is_blocked = True
                self.condition.notify_all()

    def _after_command(self, command: Command, reply: Any) -> None:
        name, text = command[0].decode(errors="replace").upper(), format_reply(reply)
        if name in SETUP_COMMANDS or text == "QUEUED" or text.startswith("NOSCRIPT"):
            return
        with self.condition:
            self._is_blocked = name.endswith("SUBSCRIBE") and self._is_blocked
            self._add_event(f"{name} → {text}" if len(text) <= 4 else name)
            if self.state in ("enters", "reads"):
                self.renewal_count += 1
            elif self.state in ("acquires", "releases"):
                self._add_step(Step(name, b"".join(command[1:2]), text))

    def _receive_messages(self) -> None:
        with self._pipe:
            try:
                while self._handle_message(*self._pipe.recv()):
                    self._pipe.send(None)
            except (EOFError, OSError):
                self._process.join(SILENCE_TIMEOUT_SECONDS)
                self._handle_message("error: exits", self._process.exitcode)

    def _handle_message(self, kind: str, value: Any) -> bool:
        """Block while the buyer must not continue. Return whether to acknowledge the message."""
        with self.condition:
            if self._is_killed:
                return False
            if kind in ERROR_MESSAGES:
                self.trial.error = self.trial.error or build_error(kind, value)
            elif kind == "raises":
                self.last_exception, self._has_raised = value, True
                self._add_event(value.partition(":")[0])
            elif kind in ("is idle", "enters"):
                self.state, self._is_blocked = kind, False
            elif kind == "reads":
                self.state = kind
                self.trial.has_overlap |= bool(self.trial.readers)
                self.trial.readers.add(self.name)
                self._add_event(kind, value)
                self._add_step(Step("reads"))
            else:
                self.state = "releases"
                self.trial.readers.discard(self.name)
                self._add_event(kind, value)
                self._add_step(Step("writes"))
            self.condition.notify_all()
            self.condition.wait_for(lambda: self._is_killed or not self._must_wait())
            return not self._is_killed

    def _must_wait(self) -> bool:
        is_held = self.state == "is idle" or (self.state == "reads" and self._is_write_held)
        return bool(self.trial.error) or self._is_stopped or is_held

    def _add_step(self, step: Step) -> None:
        self.steps.append(step)
        if len(self.steps) == self._stop_after_step:
            self._send_signal(signal.SIGSTOP)
            self._is_stopped = True
        self.condition.notify_all()

    def _add_event(self, kind: str, value: int | None = None) -> None:
        """Skip repeats within one state, since polling and renewals repeat at a load-dependent rate."""
        if (key := (self.state, kind, value)) not in self._event_keys:
            self._event_keys.add(key)
            self.trial.events.append(Event(self.name, kind, value))

    def _send_signal(self, signal_number: signal.Signals) -> None:
        if self._process.pid and not self._is_killed:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal_number)


def build_error(kind: str, detail: object) -> LockFileError:
    return LockFileError(_(ERROR_MESSAGES[kind]).format(detail=detail, seconds=HANG_TIMEOUT_SECONDS))


def format_reply(reply: Any) -> str:
    if reply is None:
        return "nil"
    return reply.decode(errors="replace") if isinstance(reply, bytes) else str(reply)
