import httpx
import pytest
from django.conf import settings
from django.core.management import call_command

from seckill.ops.processes import find_free_port


@pytest.fixture(scope="session")
def run_nginx():
    from seckill.ops.nginx import Nginx

    call_command("collectstatic", interactive=False, verbosity=0)

    def run_nginx(*ports, **options):
        directories = {"static": settings.STATIC_ROOT, "media": settings.MEDIA_ROOT}
        web = [f"127.0.0.1:{port}" for port in ports]
        return Nginx(web=web, port=find_free_port(), **directories, **options).run()

    return run_nginx


@pytest.fixture(scope="module")
def nginx(run_nginx, web):
    with run_nginx(web.port) as server:
        yield server


@pytest.fixture
def nginx_client(nginx, db):
    with httpx.Client(base_url=nginx.url, timeout=30, trust_env=False) as client:
        yield client
