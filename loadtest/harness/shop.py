"""A temporary deployment on loopback, whose services can be stopped, killed and restarted."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

import psutil
from django.conf import settings

from seckill.ops.processes import Process, Server, find_free_port, is_http_ready, run_process, wait_until
from seckill.ops.services import build_web_command

Launcher = Callable[[], AbstractContextManager[Process | Server]]


class ManagedService:
    """A process group that `launch` starts. A restart reuses `port`."""

    def __init__(self, launch: Launcher, port: int = 0) -> None:
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self._launch, self._stack = launch, ExitStack()

    def start(self) -> None:
        started = self._stack.enter_context(self._launch())
        self.process = started.process if isinstance(started, Server) else started

    def stop(self) -> None:
        """Send the stop signal and wait for the process to exit."""
        self._stack.close()

    def send_signal(self, signal_number: signal.Signals) -> None:
        os.killpg(self.process.pid, signal_number)

    def list_processes(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]


class Shop(ExitStack):
    """Each `add_` method starts a service with `environment`. All services stop when the block exits."""

    def __init__(self) -> None:
        super().__init__()
        self.environment = dict(os.environ)
        self.web_servers: list[ManagedService] = []

    def add_service(self, launch: Launcher, port: int = 0) -> ManagedService:
        service = ManagedService(launch, port)
        self.callback(service.stop)
        service.start()
        return service

    def add_process(
        self,
        command: Sequence[object],
        port: int = 0,
        stop_signal: signal.Signals = signal.SIGTERM,
        **variables: str,
    ) -> ManagedService:
        # The standard output of the parent process is reserved for results.
        launch = partial(
            run_process, command, stop=stop_signal, env=self.environment | variables, stdout=sys.stderr
        )
        return self.add_service(launch, port)

    def add_web_server(
        self,
        worker_count: int = 1,
        application: str = "seckill.asgi:application",
        stop_signal: signal.Signals = signal.SIGTERM,
        **variables: str,
    ) -> ManagedService:
        port = find_free_port()
        command = build_web_command(port, worker_count, application=application)
        self.web_servers.append(self.add_process(command, port, stop_signal, **variables))
        return self.web_servers[-1]

    def add_nginx(self) -> ManagedService:
        from seckill.ops.nginx import Nginx  # It imports models; the drills import this module before setup.

        upstreams = [f"127.0.0.1:{server.port}" for server in self.web_servers]
        nginx = Nginx(
            web=upstreams, port=find_free_port(), static=settings.STATIC_ROOT, media=settings.MEDIA_ROOT
        )
        return self.add_service(nginx.run, nginx.port)

    def wait_for_urls(self) -> list[str]:
        """Restart each web server that has exited, wait until all are healthy, and return their URLs."""
        for server in self.web_servers:
            if server.process.poll() is not None:
                server.stop()
                server.start()
        for server in self.web_servers:
            wait_until(
                partial(is_http_ready, f"{server.url}/healthz"), "a web server", process=server.process
            )
        return [server.url for server in self.web_servers]


def kill_services(*services: ManagedService) -> None:
    """SIGKILL every process of `services`. Suspend all first, so that none reacts to another's exit."""
    for service in services:
        psutil.Process(service.process.pid).suspend()
    processes = [process for service in services for process in service.list_processes()]
    for send_signal in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
    wait_until(lambda: not any(map(is_alive, processes)), "the killed processes to exit")
    for service in services:
        service.stop()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
