"""A blocking facade over `async with`, so that the same contract tests cover both forms."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial


class TaskRunner:
    """Awaits the calls of one test thread in one task, which is therefore one lock owner."""

    def __init__(self, loop):
        self.loop, self.calls = loop, asyncio.Queue()
        self.task = asyncio.run_coroutine_threadsafe(self.process_calls(), loop)

    async def process_calls(self):
        while True:
            call, future = await self.calls.get()
            try:
                future.set_result(await call())
            except Exception as error:
                future.set_exception(error)

    def run_call(self, function, *arguments):
        future = Future()
        self.loop.call_soon_threadsafe(self.calls.put_nowait, (partial(function, *arguments), future))
        return future.result()


class HeldAdapter:
    def __init__(self, held, runner):
        self.held = held
        self.is_held = partial(runner.run_call, held.is_held)
        self.renew = partial(runner.run_call, held.renew)

    def __getattr__(self, name):
        return getattr(self.held, name)


class HoldAdapter:
    def __init__(self, hold, get_runner):
        self.hold, self.get_runner = hold, get_runner

    def __enter__(self):
        return HeldAdapter(self.get_runner().run_call(self.hold.__aenter__), self.get_runner())

    def __exit__(self, *exception_info):
        self.get_runner().run_call(self.hold.__aexit__, *exception_info)


class ManagerAdapter:
    def __init__(self, manager, loop):
        self.manager, self.loop, self.runners = manager, loop, {}

    def get_runner(self):
        if (thread := threading.current_thread()) not in self.runners:
            self.runners[thread] = TaskRunner(self.loop)
        return self.runners[thread]

    def __getattr__(self, name):
        method = getattr(self.manager, name)
        if name not in ("hold", "hold_all", "read", "write"):
            return method
        return lambda *arguments, **options: HoldAdapter(method(*arguments, **options), self.get_runner)


@contextmanager
def run_event_loop():
    started, stop = Future(), asyncio.Event()

    async def wait_for_stop():
        started.set_result(asyncio.get_running_loop())
        await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[wait_for_stop()], daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        started.result().call_soon_threadsafe(stop.set)
        thread.join()
