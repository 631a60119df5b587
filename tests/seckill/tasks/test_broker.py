import subprocess
from urllib.parse import quote

import pytest
from celery import Celery
from django.core.exceptions import ImproperlyConfigured
from kombu.exceptions import OperationalError

from loadtest.harness.servers import run_redis
from locks.clients import create_redis_client
from seckill.ops.processes import find_free_port
from seckill.tasks.broker import build_broker_settings

PASSWORD = "p@ss/w;rd?%"


def publish_task(url):
    """Send a task through Celery. Return the queue length, read with the shop's Redis client."""
    with Celery(set_as_current=False) as app, create_redis_client(url) as redis:
        app.conf.update(build_broker_settings(url))
        with app.connection_for_write(transport_options={"max_retries": 0}) as connection:
            app.send_task("anything", connection=connection, retry=False)
        return redis.llen("celery")


def test_broker_uses_password_and_database_from_url():
    with run_redis("--requirepass", PASSWORD) as redis:
        assert publish_task(f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{redis.port}/3") == 1


def test_broker_connects_to_socket_path_with_space(tmp_path_factory):
    path = tmp_path_factory.mktemp("a b") / "r.sock"
    with run_redis("--unixsocket", path, "--requirepass", PASSWORD):
        assert publish_task(f"unix://:{quote(PASSWORD, safe='')}@{quote(str(path))}?db=2") == 1


def test_broker_verifies_tls_certificate(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", find_free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-key-file", key, "--tls-cert-file", certificate]
    with run_redis(*tls, "--tls-auth-clients", "no"):
        assert publish_task(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}") == 1
        with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
            publish_task(f"rediss://127.0.0.1:{port}/0")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+cluster://127.0.0.1:7000", "SECKILL_LOCK_URL"),
        ("redis+sentinel://127.0.0.1", "names its master"),
        ("127.0.0.1:6379", "no scheme"),
    ],
)
def test_unsupported_broker_url_is_rejected_with_cause(url, cause):
    with pytest.raises(ImproperlyConfigured, match=f"REDIS_URL: .*{cause}"):
        build_broker_settings(url)
