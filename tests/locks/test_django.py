"""The command, the admin pages and the periodic sweep."""

import json
import os
from contextlib import suppress
from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission
from django.core.management import CommandError, call_command
from django.db import transaction

from inventory import stock
from locks import LockLost, LockUnsupported
from locks.clients import create_redis_client
from locks.django.manager import shared_manager
from locks.django.models import Removal
from locks.django.tasks import sweep_stale_locks
from orders.order_locks import acquire_order_lock
from seckill.ops.processes import wait_until
from seckill.tasks.celery import app
from tests.locks.contenders import acquire_and_get_token

HELD, RELEASE = "/admin/locks/heldlock/", "/admin/locks/heldlock/release/"
NAME = "<b>[red]:smile: & co"


@pytest.fixture(autouse=True)
def lock_url(settings, proxy, redis):
    settings.SECKILL_LOCK_URL = f"redis://127.0.0.1:{proxy.port}"


@pytest.fixture
def held(manager, redis):
    with suppress(LockLost), manager.hold(NAME, lease=60) as held:
        yield held


@pytest.fixture
def holder_form(manager, held):
    return {"name": NAME, "token": manager.holders()[0].token}


@pytest.fixture
def sign_in(client, make_buyer):
    def sign_in(*permissions):
        user = make_buyer(is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        client.force_login(user)
        return user

    return sign_in


def run_command(*arguments):
    call_command("locks", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def test_command_reports_empty_results(db):
    assert (run_command(), run_command("--json")) == ("No lock is held.\n", "[]\n")
    assert run_command("--sweep") == "No lock is stale.\n"


def test_command_lists_lock_and_releases_by_token(db, held, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert all(part in run_command() for part in (NAME, f":{os.getpid()}", "Healthy"))
    [row] = json.loads(run_command("--json"))
    with pytest.raises(CommandError, match="Nothing was released"):
        run_command("--release", NAME, "another token")
    assert held.is_held()
    run_command("--release", row["name"], row["token"])
    assert not held.is_held()
    assert Removal.objects.get().by == "command line"


def test_cleanup_task_removes_records_and_alerts_once(db, held, redis, settings, mailoutbox, caplog):
    settings.ADMINS = [("", "operator@example.com")]
    assert sweep_stale_locks.name in app.conf.beat_schedule
    redis.set("lock:{stuck}", f"w:1000:1000:{'0' * 32}:7:web-1")
    for _ in range(3):
        sweep_stale_locks()
    [mail] = mailoutbox
    assert (mail.to, mail.body) == (["operator@example.com"], "stuck (web-1:7): It has no expiry")
    assert caplog.text.count("Removed stale lock 'stuck'") == Removal.objects.count() == 1
    assert held.is_held()


def test_view_and_release_require_separate_permissions(client, sign_in, held, holder_form):
    assert client.post(RELEASE, holder_form).url.startswith("/admin/login/")
    sign_in()
    assert client.get(HELD).status_code == 403
    sign_in("view_heldlock")
    page = client.get(HELD).text
    assert "&lt;b&gt;[red]:smile: &amp; co" in page
    assert RELEASE not in page
    assert client.post(RELEASE, holder_form).status_code == 403
    assert held.is_held()


def test_force_release_is_confirmed_and_logged(client, sign_in, held, holder_form, caplog):
    user = sign_in("view_heldlock", "force_release", "view_removal")
    assert "Yes, release it" in client.get(RELEASE, holder_form).text
    assert client.post(RELEASE, {"name": NAME}).status_code == 400
    assert "already left" in client.post(RELEASE, holder_form | {"token": "earlier"}, follow=True).text
    assert held.is_held()
    assert "No lock is held" in client.post(RELEASE, holder_form, follow=True).text
    assert not held.is_held()
    assert f"by {user.username}" in caplog.text
    assert Removal.objects.values_list("name", "cause", "by").get() == (NAME, "forced", user.username)
    assert "Released by force" in client.get("/admin/locks/removal/").text


def test_admin_reports_unreachable_server(client, sign_in, holder_form, proxy):
    sign_in("view_heldlock", "force_release")
    with proxy.refuse_connections():
        page = client.post(RELEASE, holder_form, follow=True)
    assert page.status_code == 503
    assert "may still be held" in page.text
    assert not Removal.objects.exists()


def test_lock_inside_transaction_raises_and_reentry_does_not(db, manager, name):
    with transaction.atomic(), pytest.raises(LockUnsupported, match="before the open transaction"):
        acquire_and_get_token(shared_manager().hold(name))
    assert manager.holders() == []
    with shared_manager().hold(name) as held, transaction.atomic():
        assert acquire_and_get_token(shared_manager().hold(name)) == held.fence


def test_async_lock_inside_callers_transaction_raises(db, name):
    @async_to_sync
    async def acquire_once():
        async with shared_manager().hold(name) as held:
            return held.fence

    assert acquire_once()
    with transaction.atomic(), pytest.raises(LockUnsupported, match="before the open transaction"):
        acquire_once()


def test_order_lock_has_short_lease_and_is_renewed(settings, name):
    with acquire_order_lock(name), create_redis_client(settings.REDIS_URL) as client:
        key = f"bare-lock:{name}"
        assert 0 < client.pttl(key) <= 1000 * stock.LOCK_LEASE_SECONDS  # The delay after a crash.
        initial_expiry = client.pexpiretime(key)
        wait_until(lambda: client.pexpiretime(key) > initial_expiry, "a renewal", timeout_seconds=10)
