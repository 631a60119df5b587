from contextlib import ExitStack

import pytest
from django.test import Client
from playwright.sync_api import expect

TIMEOUT_MS = 40_000


@pytest.fixture
def buyer(client, make_buyer):
    """A buyer who is signed in on `client`."""
    buyer = make_buyer()
    client.force_login(buyer)
    return buyer


@pytest.fixture
def sign_in(web):
    def sign_in(context, buyer):
        client = Client()
        client.force_login(buyer)
        context.add_cookies([{"name": "sessionid", "value": client.session.session_key, "url": web.url}])

    return sign_in


@pytest.fixture
def open_page(browser, web, db, sign_in):
    """Open a tab in a new browser context. A script error or a CSP violation fails the test."""
    expect.set_options(timeout=TIMEOUT_MS)
    errors = []

    def open_page(buyer=None, **options):
        context = contexts.enter_context(browser.new_context(base_url=web.url, **options))
        context.set_default_timeout(TIMEOUT_MS)
        if buyer:
            sign_in(context, buyer)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        )
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not errors
