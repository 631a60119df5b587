"""Threads and processes that contend for a lock, and functions that observe them."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

from locks import LockTimeout
from seckill.ops.processes import run_process, wait_until

TIMEOUT_SECONDS = 30  # Only a failing test reaches this timeout.
LONG_OPTIONS = {"lease": 60, "wait": 50}  # Above TIMEOUT_SECONDS, so that expiry cannot mask a failure.

HOLDER_SCRIPT = """
import sys, locks
try:
    with locks.connect({url!r}).{kind}({name!r}, **{options!r}) as held:
        print(held.fence, flush=True)
        sys.stdin.readline()
except locks.LockLost:
    print("lost", flush=True)
"""


def run_in_thread(function, *arguments):
    future = Future()

    def resolve_future():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


def acquire_and_get_token(hold):
    with hold as held:
        return held.fence


def is_free(manager, name):
    """Return whether another thread can acquire lock `name` without waiting."""
    error = run_in_thread(acquire_and_get_token, manager.hold(name, wait=0)).exception(TIMEOUT_SECONDS)
    if error and not isinstance(error, LockTimeout):
        raise error
    return not error


@contextmanager
def hold_in_thread(hold):
    entered, leave = Future(), threading.Event()

    def hold_lock():
        with hold as held:
            entered.set_result(held)
            leave.wait()

    holding = run_in_thread(hold_lock)
    wait_until(lambda: entered.done() or holding.done(), "the lock")
    try:
        yield entered.result() if entered.done() else holding.result()
    finally:
        leave.set()
    holding.result(TIMEOUT_SECONDS)


def hold_in_process(url, name, kind="hold", **options):
    """The process prints its fence, exits the block after one input line, and prints "lost" on LockLost."""
    code = HOLDER_SCRIPT.format(url=url, kind=kind, name=name, options=options)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return run_process([sys.executable, "-c", code], stop=signal.SIGKILL, **pipes)


@contextmanager
def suspend_processes(*processes):
    with ExitStack() as stack:
        for process in processes:
            process.send_signal(signal.SIGSTOP)
            stack.callback(process.send_signal, signal.SIGCONT)
        yield


def kill_processes(*processes):
    for process in processes:
        process.kill()
        process.wait()


def get_holders(manager, name):
    return manager.holders(name)


def wait_for_waiters(manager, name, count):
    wait_until(lambda: any(each.waiters == count for each in get_holders(manager, name)), f"{count} waiters")


def enqueue_waiters(manager, name, *holds):
    """Queue one thread for each of `holds`, in order. Return the futures of their fences."""
    waiters = []
    for hold in holds:
        waiters.append(run_in_thread(acquire_and_get_token, hold))
        wait_for_waiters(manager, name, len(waiters))
    return waiters
