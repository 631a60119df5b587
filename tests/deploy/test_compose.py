import re
import secrets
import signal
import ssl
import subprocess

import httpx
import pytest

from locks.clients import REDIS_ERRORS, create_redis_client
from seckill.ops.processes import is_listening, wait_until
from tests.deploy.compose import ROOT, create_deployment, load_services

pytestmark = pytest.mark.full

PRODUCTION = {
    "SECKILL_SITE_URL": "https://shop.example.com",
    "SECKILL_SECRET_KEY": secrets.token_urlsafe(48),
    "SECKILL_DEMO": "false",
    "EMAIL_URL": "smtp://127.0.0.1:1",
}


def test_the_trial_is_published_on_loopback_only():
    ports = [port for each in load_services("sentinel", "locust").values() for port in each.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_passwordless_stores_have_no_network():
    trial = load_services()
    assert trial["postgres"]["network_mode"] == trial["redis"]["network_mode"] == "none"


def test_images_are_pinned_and_shop_runs_as_non_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    images = [each["image"] for each in load_services("sentinel").values() if "image" in each]
    for image in [*images, *re.findall(r"^FROM (\S+)", dockerfile, re.M)]:
        assert re.search(r":\d+\.\d+", image), image
    assert re.findall(r"^USER (\S+)", dockerfile, re.M) == ["10001"]


def test_nginx_is_given_no_secret():
    production = load_services(**PRODUCTION)
    assert PRODUCTION["SECKILL_SECRET_KEY"] in str(production["web-1"])
    assert PRODUCTION["SECKILL_SECRET_KEY"] not in str(production["nginx"])


def test_trial_sells_through_nginx_expires_order_and_serves_locust(tmp_path):
    with (
        create_deployment("locust", SECKILL_SALE="kettle") as trial,
        httpx.Client(base_url=trial.url, trust_env=False, timeout=30) as http,
    ):
        trial.start_stores()
        assert "Made the user admin" in trial.start_shop()
        assert http.get("/api/sales/kettle").json()["state"] == "open"
        assert http.get(f"http://[::1]:{trial.ports['nginx']}/api/sales/kettle").status_code == 200
        assert http.get("/static/admin/css/base.css").headers["content-type"] == "text/css"

        rehearse = "Sale.objects.filter(slug='kettle').update(rehearsal=True, pay_within_seconds=1)"
        trial.run_command("shell", "-c", rehearse)
        signed_pass, *other_passes = trial.run_command("passes", "kettle", "--buyers", "11").stdout.split()
        headers = {"Authorization": f"Bearer {signed_pass}", "Idempotency-Key": "first"}
        assert http.post("/api/sales/kettle/orders", headers=headers).status_code == 201
        wait_until(
            lambda: http.post("/api/sales/kettle/orders", headers=headers).json().get("status") == "expired",
            "the order to expire",
        )

        (tmp_path / "passes.txt").write_text("\n".join(other_passes))
        trial.services["locust"]["volumes"][0]["source"] = str(tmp_path)
        assert trial.start_service("locust", env={"LOCUST_HEADLESS": "true"}).wait(60) == 0
        assert len(trial.run_command("export_orders", "kettle").stdout.splitlines()) == 1 + 11


def test_every_long_running_service_has_health_check():
    assert [name for name, each in load_services("sentinel").items() if "healthcheck" not in each] == [
        "migrate"
    ]


def test_beat_and_worker_are_healthy_only_while_processing_tasks():
    with create_deployment() as trial:
        trial.start_stores()
        assert trial.run_command().returncode == 0
        assert not trial.is_healthy("beat")
        trial.start_service("beat")
        trial.wait_for_health("beat")
        assert not trial.is_healthy("worker")
        worker = trial.start_service("worker")
        trial.wait_for_health("worker")

        worker.send_signal(signal.SIGSTOP)

        wait_until(lambda: not trial.is_healthy("worker"), "the suspended worker to fail its check")
        assert trial.is_healthy("beat")


def test_production_serves_tls_and_redirects_http(tmp_path):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
    subprocess.run(f"{request} {files}".split(), cwd=tmp_path, check=True, capture_output=True)
    ssl_context = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
    with (
        create_deployment(**PRODUCTION, SECKILL_TLS_FOLDER=tmp_path) as shop,
        httpx.Client(
            headers={"Host": "shop.example.com"}, verify=ssl_context, trust_env=False, timeout=30
        ) as http,
    ):
        shop.start_stores()
        assert "no issues" in shop.start_shop()
        secure = f"https://127.0.0.1:{shop.ports['tls']}"

        page = http.get(f"{secure}/admin/login/")
        assert page.status_code == 200
        assert "Secure" in page.headers["set-cookie"]
        assert "max-age" in page.headers["strict-transport-security"]
        assert http.get(f"{secure}/api/sales/kettle").status_code == 404
        spoofed = http.get(f"{shop.url}/admin/login/", headers={"X-Forwarded-Proto": "https"})
        assert spoofed.headers["location"] == "https://shop.example.com/admin/login/"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"SECKILL_SECRET_KEY": ""}, "SECKILL_SECRET_KEY"),
        ({"SECKILL_SECRET_KEY": "change-me" * 9}, "SECKILL_SECRET_KEY"),
        ({"SECKILL_DEMO": ""}, "SECKILL_DEMO"),
        ({"EMAIL_URL": ""}, "EMAIL_URL"),
    ],
)
def test_production_exits_on_unsafe_setting(change, cause):
    with create_deployment(**PRODUCTION | change) as shop:
        for result in (shop.run_command(), shop.run_command("serve", "worker")):
            assert result.returncode == 1
            assert cause in result.stderr
            assert "Traceback" not in result.stderr


def test_the_sentinel_profile_fails_over():
    with create_deployment("sentinel", REDIS_PASSWORD="s3cret") as group:
        sentinels = [f"sentinel-{number}" for number in (1, 2, 3)]
        for name in ("redis-a", "redis-b", *sentinels):
            address = {"ADDRESS": "127.0.0.1", "PORT": str(group.ports[name])}
            options = {"env": group.get_environment(name) | address, "cwd": group.get_volume(name)}
            process = group.start_service(name, **options, stdout=subprocess.DEVNULL)
            wait_until(lambda name=name: is_listening(group.ports[name]), name, process=process)
        hosts = ",".join(f"127.0.0.1:{group.ports[name]}" for name in sentinels)
        redis = create_redis_client(f"redis+sentinel://:s3cret@{hosts}/seckill/0?sentinel_password=s3cret")
        for name in sentinels:
            sentinel = create_redis_client(f"redis://:s3cret@127.0.0.1:{group.ports[name]}")
            wait_until(
                lambda sentinel=sentinel: has_discovered_peers(sentinel), f"{name} to discover its peers"
            )

        group.processes["redis-a"].kill()

        wait_until(lambda: get_master_port(redis) == group.ports["redis-b"], "the failover")


def test_sentinel_profile_master_keeps_lock_across_restart():
    with create_deployment("sentinel", REDIS_PASSWORD="s3cret") as group:
        port = group.ports["redis-a"]
        environment = group.get_environment("redis-a") | {"ADDRESS": "127.0.0.1", "PORT": str(port)}
        options = {"env": environment, "cwd": group.get_volume("redis-a"), "stdout": subprocess.DEVNULL}
        redis = create_redis_client(f"redis://:s3cret@127.0.0.1:{port}")
        for is_first_start in (True, False):
            process = group.start_service("redis-a", **options)
            wait_until(
                lambda: get_master_port(redis) and not redis.info()["loading"], "Redis", process=process
            )
            assert bool(redis.set("lock", "holder", nx=True, ex=600)) == is_first_start
            process.kill()
            process.wait()


def test_sentinel_profile_exits_without_password():
    with create_deployment("sentinel") as group:
        process = group.start_service("redis-a", stderr=subprocess.PIPE)
        assert b"needs REDIS_PASSWORD" in process.communicate(timeout=30)[1]


def has_discovered_peers(sentinel):
    master = sentinel.sentinel_master("seckill")
    replicas = sentinel.sentinel_slaves("seckill")
    return master["num-other-sentinels"] == 2 and any(each["master-link-status"] == "ok" for each in replicas)


def get_master_port(redis):
    try:
        return redis.info("server")["tcp_port"]
    except REDIS_ERRORS:
        return None
