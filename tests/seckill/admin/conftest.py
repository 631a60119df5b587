import re
from html import unescape
from uuid import uuid4

import pytest
from django.test import Client
from django_redis import get_redis_connection


class StaffClient(Client):
    """A test client that is signed in as a staff user."""

    def submit_action(self, model, action, *rows, **fields):
        """Submit the form of `action` for `rows`, and return the text of the resulting page."""
        url = f"/admin/{model}/{action}/?ids={'-'.join(str(row.pk) for row in rows)}"
        return extract_text(self.post(url, {"reason": "asked for", "key": uuid4(), **fields}, follow=True))

    def get_text(self, url, **query):
        return extract_text(self.get(url, query or None, follow=True))


def extract_text(response):
    assert response.status_code == 200
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


@pytest.fixture
def make_staff(make_buyer):
    from django.contrib.auth.models import Group

    from seckill.accounts.roles import create_roles

    create_roles()  # The migration creates the groups, but each test starts with empty tables.
    for key in get_redis_connection().scan_iter("tally:*"):
        get_redis_connection().delete(key)

    def create_staff_client(role=None, **fields):
        staff = StaffClient()
        staff.user = make_buyer(is_staff=True, **fields)
        staff.user.groups.set(Group.objects.filter(name=role))
        staff.force_login(staff.user)
        return staff

    return create_staff_client


@pytest.fixture
def manager(make_staff):
    return make_staff("manager")


@pytest.fixture
def make_paid_order(make_order):
    from orders.payments.staff import record_payment

    def create_paid_order(sale, **options):
        order = make_order(sale, **options)
        record_payment(order, f"transfer-{order.pk}")
        order.refresh_from_db()
        return order

    return create_paid_order
