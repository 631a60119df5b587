"""Background threads, and state that must not survive a fork or gevent's monkey patching.

Patched names (`socket.socket`, `threading.Thread`, `queue.SimpleQueue`) are looked up at each use.
"""

import os
import queue
import socket
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")


class ProcessLocal(Generic[T]):
    """A value created on first use, and again after a fork or after gevent patches the process.

    A forked child has no threads and would read its parent's replies. A socket that was opened before
    gevent replaced `socket.socket` would block every greenlet.
    """

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._values: dict[tuple[int, type], T] = {}

    def get(self) -> T:
        key = (os.getpid(), socket.socket)
        try:
            return self._values[key]
        except KeyError:
            return self._values.setdefault(key, self._factory())


class ThreadPool:
    """Daemon threads that start jobs in FIFO order, and exit when the pool is garbage-collected.

    ThreadPoolExecutor rejects jobs once the main thread has returned, when other threads may hold locks.
    """

    def __init__(self, name: str, thread_count: int) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        for _ in range(thread_count):
            start_thread(name, partial(_run_jobs, self._jobs))
            weakref.finalize(self, self._jobs.put, None).atexit = False

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put(partial(resolve_future, future, function))
        return future


def start_thread(name: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


def resolve_future(future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)


def _run_jobs(jobs: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    while job := jobs.get():
        job()
        del job  # The job references the pool's owner, and would prevent its garbage collection.
