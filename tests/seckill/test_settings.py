import os
import runpy
import stat
import traceback
from contextlib import closing

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.utils import ConnectionHandler

import seckill.settings

PRODUCTION = {
    "SECKILL_SITE_URL": "https://shop.example.com",
    "SECKILL_SECRET_KEY": "0123456789" * 5,
    "SECKILL_DEMO": "false",
}
URL_SCHEMES = {
    "EMAIL_URL": "smtp+tls",
    "DATABASE_URL": "postgres",
    "REDIS_URL": "redis",
    "SECKILL_LOCK_URL": "redis",
    "SECKILL_SITE_URL": "https",
    "STRIPE_API_BASE": "https",
}


@pytest.fixture
def load_settings(monkeypatch, tmp_path):
    def load_settings(**variables):
        defaults = {"SECKILL_DATA_DIR": str(tmp_path / "data"), "DATABASE_URL": ""}
        for name, value in (defaults | variables).items():
            monkeypatch.setenv(name, value)
        return runpy.run_path(seckill.settings.__file__)

    return load_settings


@pytest.fixture
def write_private_files(load_settings, django_db_blocker):
    """Create the secret key and a table under a permissive umask. Return each file's mode by name."""

    def write_private_files():
        settings = load_settings()
        with django_db_blocker.unblock(), closing(ConnectionHandler(settings["DATABASES"])["default"]) as db:
            db.cursor().execute("CREATE TABLE example (id integer)")
            assert len(settings["SECRET_KEY"]) >= 50
            return {path.name: get_mode(path) for path in settings["DATA_DIR"].iterdir()}

    original_umask = os.umask(0o022)
    yield write_private_files
    os.umask(original_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "url", ["", "consolemail://", "filemail:////tmp/mail", "memorymail://", "dummymail://", "smtp://"]
)
def test_production_requires_smtp_server(load_settings, url):
    assert load_settings(**PRODUCTION, EMAIL_URL="smtp://mail.example.com")["SECKILL_PRODUCTION"]
    with pytest.raises(ImproperlyConfigured, match="SMTP server in EMAIL_URL"):
        load_settings(**PRODUCTION, EMAIL_URL=url)


@pytest.mark.parametrize("name", URL_SCHEMES)
@pytest.mark.parametrize(
    "template",
    [
        "{}://shop:hunter/swordfish@host:587",
        "{}://shop:hunter?swordfish=1@host:587",
        "{}://shop:31337/swordfish@host:587",
        "{}://shop:x@hunter/swordfish@host:587",
        "shop:hunter@host:587",
    ],
)
def test_malformed_url_is_rejected_without_printing_password(load_settings, name, template):
    with pytest.raises(ImproperlyConfigured, match=f"{name} is not a valid URL") as caught:
        load_settings(**{name: template.format(URL_SCHEMES[name])})
    output = "".join(traceback.format_exception(caught.value))
    assert not [part for part in ("hunter", "swordfish", "31337") if part in output]


@pytest.mark.parametrize("url", ["smtp://shop:hunter", "smtp://shop:[hunter]@host"])
def test_url_parser_error_is_not_chained(load_settings, url):
    with pytest.raises(ImproperlyConfigured, match="EMAIL_URL") as caught:
        load_settings(EMAIL_URL=url)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("encoded", "password"), [("a%2Fb", "a/b"), ("a@b", "a@b"), ("a#b", "a#b")])
def test_unambiguous_password_is_accepted(load_settings, encoded, password):
    settings = load_settings(
        EMAIL_URL=f" smtp://me@example.com:{encoded}@host:587\n",
        DATABASE_URL=f"postgres://shop:{encoded}@host/shop",
        REDIS_URL="redis://host:6379/0?password=a@b",
    )
    assert (settings["EMAIL_HOST"], settings["EMAIL_HOST_PASSWORD"]) == ("host", password)
    assert settings["DATABASES"]["default"]["PASSWORD"] == password


def test_trusted_proxies_accept_spaces_and_host_bits(load_settings):
    settings = load_settings(SECKILL_TRUSTED_PROXIES=" 10.0.0.1, 10.1.0.5/24 fd00::1/64,")
    assert settings["SECKILL_TRUSTED_PROXIES"] == ["10.0.0.1/32", "10.1.0.0/24", "fd00::/64"]
    with pytest.raises(ImproperlyConfigured, match="SECKILL_TRUSTED_PROXIES: 'nginx'"):
        load_settings(SECKILL_TRUSTED_PROXIES="10.0.0.1,nginx")


def test_custom_checkout_domain_is_allowed_as_form_action(load_settings):
    policy = load_settings(STRIPE_CHECKOUT_DOMAIN="pay.example.com")["CONTENT_SECURITY_POLICY"]
    assert "https://pay.example.com" in policy["DIRECTIVES"]["form-action"]


@pytest.mark.parametrize("exists", [False, True])
def test_new_or_empty_data_directory_becomes_private(write_private_files, tmp_path, exists):
    if exists:
        (tmp_path / "data").mkdir(mode=0o755)
    write_private_files()
    assert get_mode(tmp_path / "data") == 0o700


@pytest.mark.parametrize("existing_file", ["notes.txt", "shop.sqlite3"])
def test_non_empty_data_directory_keeps_mode_and_files_stay_private(
    write_private_files, tmp_path, existing_file
):
    (tmp_path / "data").mkdir(mode=0o755)
    (tmp_path / "data" / existing_file).touch()
    private_files = ["secret-key", "shop.sqlite3", "shop.sqlite3-wal", "shop.sqlite3-shm"]
    assert write_private_files() == {existing_file: 0o644} | dict.fromkeys(private_files, 0o600)
    assert get_mode(tmp_path / "data") == 0o755


def test_world_writable_data_directory_is_rejected_unchanged(write_private_files, tmp_path):
    (tmp_path / "data/other").mkdir(parents=True)
    (tmp_path / "data").chmod(0o777)
    with pytest.raises(ImproperlyConfigured, match="world-writable"):
        write_private_files()
    assert get_mode(tmp_path / "data") == 0o777
