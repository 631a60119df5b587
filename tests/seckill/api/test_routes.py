from datetime import datetime, timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from inventory.sales import edit_sale
from inventory.stock import set_paused
from orders.admission.passes import issue_pass
from orders.lifecycle import cancel_pending_order
from orders.nonces import revoke_all_passes, revoke_passes
from orders.payments.staff import record_payment
from tests.purchase_helpers import buy_with_retries, get_problem

MINUTE = timedelta(minutes=1)


def test_order_response_reflects_current_status(http, make_sale, make_buyer):
    sale, buyer = make_sale(limit_per_buyer=2), make_buyer()
    first = buy_with_retries(http, sale, buyer, json={"quantity": 2})
    order, body = sale.orders.get(), first.json()
    assert datetime.fromisoformat(body.pop("pay_by")) == order.placed_at + 10 * MINUTE
    assert first.status_code == 201
    assert body == {
        "number": order.number,
        "status": "pending",
        "quantity": 2,
        "variant": "",
        "url": order.get_absolute_url(),
    }
    cancel_pending_order(order)
    repeat = buy_with_retries(http, sale, buyer, json={"quantity": 2})
    assert (repeat.status_code, repeat.json()["status"]) == (200, "cancelled")
    assert get_problem(buy_with_retries(http, sale, buyer, json={"quantity": 1})) == (422, "key_reused")


def test_each_sale_state_has_status_and_rejection_code(http, make_sale, make_buyer, make_order):
    now = timezone.now()
    sales = {
        ("upcoming", "not_open"): make_sale(1, opens_at=now + 30 * MINUTE),
        ("closed", "closed"): make_sale(1, closes_at=now),
        ("paused", "paused"): (paused := make_sale(1)),
        ("all_held", "sold_out"): (held := make_sale(1)),
        ("sold_out", "sold_out"): (paid := make_sale(1)),
        ("open", "limit_reached"): (limited := make_sale(2)),
    }
    buyer = make_buyer()
    set_paused(paused, True)
    make_order(held)
    record_payment(make_order(paid), "cash")
    make_order(limited, buyer)
    for (state, code), sale in sales.items():
        status = http.get(f"/api/sales/{sale.slug}").json()
        assert (status["state"], status["units_left"]) == (state, code != "sold_out")
        assert datetime.fromisoformat(status["opens_at"]) == sale.opens_at
        assert datetime.fromisoformat(status["closes_at"]) == sale.closes_at
        assert now < datetime.fromisoformat(status["server_time"]) < timezone.now()
        assert get_problem(buy_with_retries(http, sale, buyer)) == (409, code)


def test_draft_and_unknown_sales_return_404(http, make_sale, make_buyer):
    draft = make_sale(published=False)
    assert get_problem(buy_with_retries(http, draft, make_buyer())) == (404, "not_found")
    for slug in draft.slug, "nothing", "%00", "%E7%A7%92", "x" * 500:
        assert get_problem(http.get(f"/api/sales/{slug}")) == (404, "not_found")


def test_wrong_method_returns_405_with_allow_header(http, make_sale):
    response = http.get(f"/api/sales/{make_sale().slug}/orders")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")


def test_malformed_requests_return_4xx_and_create_no_order(http, make_sale, make_buyer):
    sale, buyer = make_sale(), make_buyer()
    valid_pass = issue_pass(sale.pk, buyer.pk)

    def send_order(content=b"", **changes):
        headers = {"authorization": f"Bearer {valid_pass}", "idempotency-key": "k" * 128}
        headers |= {name.replace("_", "-"): value for name, value in changes.items()}
        present = {name: value for name, value in headers.items() if value is not None}
        return http.post(f"/api/sales/{sale.slug}/orders", headers=present, content=content)

    invalid_passes = [
        issue_pass(sale.pk + 1, buyer.pk),
        issue_pass(sale.pk, buyer.pk, -1),
        f"1{valid_pass}",
        valid_pass[:-1],
        "..",
    ]
    for authorization in (
        None,
        "Bearer",
        valid_pass,
        f"Basic {valid_pass}",
        b"Bearer \xff",
        *(f"Bearer {p}" for p in invalid_passes),
    ):
        assert get_problem(send_order(authorization=authorization)) == (401, "bad_pass"), authorization
    for key in None, "", "k" * 129, "two words", b"caf\xc3\xa9":
        assert get_problem(send_order(idempotency_key=key)) == (400, "invalid"), key
    quantities = "0", "-1", "1.5", "true", "null", '"1"', "[1]", "NaN", "1e400", "9" * 500
    for price in '"sNaN"', '"Infinity"', '"cheap"', "true", "[]":
        assert get_problem(send_order(f'{{"price": {price}}}')) == (400, "invalid"), price
    for body in "{", "[]", "1", '{"qty": 2}', b'{"\xff": 1}', *(f'{{"quantity": {q}}}' for q in quantities):
        assert get_problem(send_order(body)) == (400, "invalid"), body
    assert get_problem(send_order(b"{}".ljust(1025))) == (413, "too_large")
    assert get_problem(send_order(iter([b" " * 600] * 3))) == (413, "too_large")
    assert not sale.orders.exists()
    assert send_order(b"{}".ljust(1024)).status_code == 201


@pytest.mark.parametrize(
    "body", [b"", b"{}", iter([b'{"quan', b'tity": 1}'])], ids=["empty", "{}", "chunked"]
)
def test_quantity_defaults_to_one(http, make_sale, make_buyer, body):
    assert buy_with_retries(http, make_sale(), make_buyer(), content=body).json()["quantity"] == 1


def test_status_includes_price_limit_and_payment_time(http, make_sale):
    status = http.get(f"/api/sales/{make_sale(limit_per_buyer=3).slug}").json()
    expected = {"price": "9.90", "currency": "USD", "limit_per_buyer": 3, "pay_within_seconds": 600}
    assert expected.items() <= status.items()


def test_purchase_at_stale_price_returns_price_changed(http, make_sale, make_buyer):
    sale, buyer = make_sale(price=20), make_buyer()
    edit_sale(sale, {"price": 99})
    assert get_problem(buy_with_retries(http, sale, buyer, json={"price": "20.00"})) == (409, "price_changed")
    assert not sale.orders.exists()
    assert buy_with_retries(http, sale, buyer, json={"price": "99.00"}).status_code == 201


def test_me_returns_own_orders_and_remaining_limit(http, client, make_sale, make_buyer, make_order):
    sale, buyer = make_sale(limit_per_buyer=3), make_buyer()
    cancel_pending_order(cancelled := make_order(sale, buyer))
    pending = buy_with_retries(http, sale, buyer, json={"quantity": 2}).json()
    make_order(sale)
    make_order(make_sale(), buyer)
    client.force_login(buyer)
    credentials = {
        "Authorization": f"Bearer {issue_pass(sale.pk, buyer.pk)}",
        "Cookie": f"sessionid={client.session.session_key}",
    }
    for name, value in credentials.items():
        state = http.get(f"/api/sales/{sale.slug}/me", headers={name: value}).json()
        assert (state["orders"][0]["number"], state["orders"][0]["status"]) == (cancelled.number, "cancelled")
        assert (state["orders"][1:], state["entry"], state["remaining_limit"]) == ([pending], None, 1)
        assert http.get(f"/api/sales/{sale.slug}/me", headers={name: value[:-1]}).status_code == 401
    assert get_problem(http.get(f"/api/sales/{sale.slug}/me")) == (401, "bad_pass")


REVOCATIONS = {
    "control": lambda buyers: None,
    "revoked": lambda buyers: revoke_passes([buyers.get().pk]),
    "all revoked": lambda buyers: revoke_all_passes(),
    "new password": lambda buyers: buyers.update(password="another hash"),
    "new e-mail": lambda buyers: buyers.update(email="another@example.com"),
    "deactivated": lambda buyers: buyers.update(is_active=False),
    "id reused": lambda buyers: buyers.update(date_joined=timezone.now()),
}


@pytest.mark.parametrize("revocation", REVOCATIONS)
def test_revoked_pass_cannot_order_or_read_orders(http, make_sale, make_buyer, revocation):
    buyer, sales = make_buyer(), [make_sale(), paused := make_sale(), sold_out := make_sale(1)]
    set_paused(paused, True)
    buy_with_retries(http, sold_out, buyer)
    tokens = [issue_pass(sale.pk, buyer.pk) for sale in sales]
    REVOCATIONS[revocation](User.objects.filter(pk=buyer.pk))
    statuses = []
    for sale, token in zip(sales, tokens, strict=True):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "key"}
        statuses.append(http.post(f"/api/sales/{sale.slug}/orders", headers=headers).status_code)
        statuses.append(http.get(f"/api/sales/{sale.slug}/me", headers=headers).status_code)
    assert statuses == ([201, 200, 409, 200, 200, 200] if revocation == "control" else [401] * 6)
