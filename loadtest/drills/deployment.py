"""The deployment of a drill: Nginx, two web servers, a Celery worker, beat, Redis and PostgreSQL."""

from enum import Enum, auto
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from django.conf import settings

import locks
from inventory.stock import LOCK_LEASE_SECONDS
from loadtest.harness import lock_servers
from loadtest.harness.proxy import run_proxy
from loadtest.harness.servers import run_redis
from loadtest.harness.shop import ManagedService, Shop
from seckill.ops.processes import find_free_port
from seckill.ops.services import build_beat_command, build_worker_command


class Topology(Enum):
    PLAIN = auto()
    SENTINEL = auto()  # A Sentinel group replaces the single Redis.
    REDLOCK = auto()  # Five additional Redis nodes hold the product lock.
    PROXIED = auto()  # PostgreSQL is behind a proxy that can drop replies.


class Deployment:
    """Starts the services of `topology` in `shop`, and names them for the faults."""

    def __init__(self, shop: Shop, postgresql: ManagedService, topology: Topology) -> None:
        self.shop, self.postgresql, environment = shop, postgresql, shop.environment
        if topology is Topology.SENTINEL:
            self.sentinel = shop.enter_context(lock_servers.run_sentinel())
            environment["REDIS_URL"] = self.sentinel.url
        else:
            port = find_free_port()
            self.redis = shop.add_service(partial(run_redis, port=port))
            environment["REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
        if topology is Topology.REDLOCK:
            self.redlock = shop.enter_context(lock_servers.run_redlock())
            environment["SECKILL_LOCK_URL"] = f"{self.redlock.url}?quarantine={LOCK_LEASE_SECONDS}"
        if topology is Topology.PROXIED:
            port = int(settings.DATABASES["default"]["PORT"])
            self.proxy = shop.enter_context(run_proxy(port))
            environment["DATABASE_URL"] = environment["DATABASE_URL"].replace(
                f":{port}/", f":{self.proxy.port}/"
            )
        self.redis_url = environment["REDIS_URL"]
        self.lock_url = environment.get("SECKILL_LOCK_URL", self.redis_url)
        self.locks = locks.connect(self.lock_url)
        self.web_servers = [shop.add_web_server(), shop.add_web_server()]
        self.worker = shop.add_process(build_worker_command())
        self.beat = shop.add_process(build_beat_command(Path(shop.enter_context(TemporaryDirectory()))))
        self.nginx = shop.add_nginx()
        shop.wait_for_urls()

    def start_services(self, *services: ManagedService) -> None:
        """Start `services`, then wait until both web servers are healthy."""
        for service in services:
            service.start()
        self.shop.wait_for_urls()
