"""Run the Compose file's commands and environments as local processes on loopback.

Only what a container engine would supply is replaced: each volume by a directory, each address by a port.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.harness.servers import find_postgresql_executable, get_postgresql_process_options
from seckill.ops.processes import find_executable, find_free_port, run_process, wait_until

ROOT = Path(__file__).parents[2]


def load_services(*profiles, **variables):
    """Return the services as Compose resolves them with `variables` in `.env`."""
    with TemporaryDirectory() as directory:  # The checkout may have a `.env` of its own_port.
        shutil.copy(ROOT / "docker-compose.yml", directory)
        Path(directory, ".env").write_text(
            "".join(f"{name}='{value}'\n" for name, value in variables.items())
        )
        command = [find_executable("docker-compose"), *(f"--profile={name}" for name in profiles), "config"]
        output = subprocess.check_output([*command, "--format=json"], cwd=directory, env={})
        return json.loads(output.replace(directory.encode(), bytes(ROOT)))["services"]


class LocalDeployment:
    def __init__(self, services, stack):
        self.services, self.stack = services, stack
        self.directory = Path(stack.enter_context(TemporaryDirectory()))
        self.directory.chmod(0o711)  # PostgreSQL runs as another user when the tests run as root.
        self.ports = {name: find_free_port() for name in [*services, "tls"]}
        self.url = f"http://127.0.0.1:{self.ports['nginx']}"
        self.processes = {}

    def get_volume(self, name):
        directory = self.directory / {"static": "data/static", "media": "data/media"}.get(name, name)
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def localize(self, name, text):
        """Replace container paths and addresses in `text`, for the service `name`, with local ones."""
        replacements = {"/data": str(self.get_volume("data")), "/source": str(ROOT)}
        for mount in self.services[name].get("volumes", []):
            source = mount["source"] if mount["type"] == "bind" else str(self.get_volume(mount["source"]))
            replacements[mount["target"]] = source
        for other, service in self.services.items():
            if address := (service.get("networks", {}).get("default") or {}).get("ipv4_address"):
                replacements[f"{address}:8000"] = replacements[f"{address}:8080"] = (
                    f"127.0.0.1:{self.ports[other]}"
                )
                replacements[f"{address} 6379"] = f"127.0.0.1 {self.ports[other]}"
                replacements[address] = "127.0.0.1"
        own_port = str(self.ports[name])
        replacements |= {
            "0.0.0.0": "127.0.0.1",
            "[::]": "[::1]",
            "8000": own_port,
            "8080": own_port,
            "8089": own_port,
            "8443": str(self.ports["tls"]),
        }
        longest_first = sorted(replacements, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), lambda match: replacements[match[0]], text)

    def get_environment(self, name):
        variables = self.services[name].get("environment", {})
        return {"PATH": os.environ["PATH"], **{key: self.localize(name, variables[key]) for key in variables}}

    def get_command(self, name):
        service = self.services[name]
        first, *rest = [
            self.localize(name, argument) for argument in (service["entrypoint"] or []) + service["command"]
        ]
        return [find_postgresql_executable(first) if first == "postgres" else find_executable(first), *rest]

    def start_service(self, name, **options):
        options = {"env": self.get_environment(name), "cwd": self.directory, **options}
        self.processes[name] = self.stack.enter_context(run_process(self.get_command(name), **options))
        return self.processes[name]

    def run_command(self, *arguments):
        """Emulate `docker compose run migrate`, with `seckill ARGUMENTS` if any are variables."""
        command = [find_executable("seckill"), *arguments] if arguments else self.get_command("migrate")
        return subprocess.run(command, env=self.get_environment("migrate"), capture_output=True, text=True)

    def start_stores(self):
        """Start PostgreSQL, emulating its image's entry point, and Redis."""
        variables, sockets = self.get_environment("postgres"), self.get_volume("postgres-socket")
        get_postgresql_process_options(sockets)
        options, user = (
            get_postgresql_process_options(self.get_volume("postgres")),
            ["-U", variables["POSTGRES_USER"]],
        )
        initdb = [find_postgresql_executable("initdb"), *user, "-A", variables["POSTGRES_HOST_AUTH_METHOD"]]
        subprocess.run([*initdb, "-E", "UTF8", "--no-sync", "data"], check=True, **options)
        server = self.start_service("postgres", **options, env={"PGDATA": "data"}, stop=signal.SIGQUIT)
        create = [find_postgresql_executable("createdb"), "-h", sockets, *user, variables["POSTGRES_USER"]]
        wait_until(lambda: subprocess.call(create, **options) == 0, "PostgreSQL", process=server)
        self.start_service("redis", stdout=subprocess.DEVNULL)
        self.wait_for_health("redis")

    def start_shop(self):
        prepared = self.run_command()
        assert prepared.returncode == 0, prepared.stderr
        names = ("web-1", "web-2", "nginx", "beat", "worker")
        for name in names:
            self.start_service(name)
        self.wait_for_health(*names)
        return prepared.stdout

    def is_healthy(self, name):
        """Run the service's health check."""
        _, first, *rest = [
            self.localize(name, argument) for argument in self.services[name]["healthcheck"]["test"]
        ]
        result = subprocess.run(
            [find_executable(first), *rest], env=self.get_environment(name), capture_output=True
        )
        return result.returncode == 0

    def wait_for_health(self, *names):
        for name in names:
            wait_until(partial(self.is_healthy, name), name, process=self.processes[name])


@contextmanager
def create_deployment(*profiles, **variables):
    with ExitStack() as stack:
        yield LocalDeployment(load_services(*profiles, **variables), stack)
