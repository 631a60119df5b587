import pytest
from django.contrib.admin.models import LogEntry

from inventory.models import LedgerEntry
from orders.models import Order

ROLES = [None, "viewer", "support", "manager"]
PAGES_BY_MIN_ROLE = {
    "viewer": [
        *("inventory/product/", "inventory/stock/", "inventory/ledgerentry/", "inventory/sale/"),
        *("inventory/sale/{sale}/live/", "inventory/sale/{sale}/figures/", "inventory/sale/{sale}/change/"),
        "inventory/sale/import/template/",
    ],
    "support": [
        *("orders/order/", "orders/order/{order}/change/", "orders/payment/", "auth/user/"),
        *("orders/payment/{payment}/change/", "orders/payment/confirm/"),
        *("orders/order/cancel/", "orders/order/pay/", "orders/order/refund/"),
        *("orders/order/extend/", "orders/payment/retry/"),
    ],
    "manager": [
        *("inventory/product/add/", "inventory/sale/add/", "inventory/sale/import/", "admin/logentry/"),
        *("inventory/sale/publish/", "inventory/sale/pause/", "inventory/sale/resume/"),
        *("inventory/sale/restock/", "inventory/sale/close/", "inventory/sale/audit/"),
        "inventory/sale/{sale}/export/",
        "orders/payment/export/{sale}/",
        "inventory/sale/remove/",
        "locks/heldlock/",
        "locks/removal/",
    ],
}


@pytest.mark.parametrize("role", ROLES)
def test_role_can_open_only_its_pages(role, make_staff, make_sale, make_paid_order):
    order, staff = make_paid_order(make_sale()), make_staff(role)
    ids = {"sale": order.sale_id, "order": order.pk, "payment": order.payments.get().pk}
    for min_role, pages in PAGES_BY_MIN_ROLE.items():
        for page in pages:
            allowed = ROLES.index(role) >= ROLES.index(min_role)
            status = staff.get(f"/admin/{page.format(**ids)}").status_code
            assert status in ((200, 302) if allowed else (403,)), page
    assert staff.get("/admin/").status_code == 200


def test_buyer_is_redirected_to_sign_in(client, make_buyer, make_sale):
    client.force_login(make_buyer())
    assert "/login/" in client.get(f"/admin/inventory/sale/{make_sale().pk}/figures/").url


def test_viewer_sees_no_actions_and_cannot_submit_one(make_staff, manager, make_sale):
    sale, viewer = make_sale(), make_staff("viewer")
    form = {"reason": "why not", "key": "0" * 32}
    assert "Close early" not in viewer.get_text(f"/admin/inventory/sale/{sale.pk}/live/")
    assert "Close early" in manager.get_text(f"/admin/inventory/sale/{sale.pk}/live/")
    assert viewer.post(f"/admin/inventory/sale/pause/?ids={sale.pk}", form).status_code == 403
    assert viewer.post(f"/admin/inventory/sale/{sale.pk}/change/", form).status_code == 403
    assert (sale.ledger.count(), LogEntry.objects.count()) == (1, 0)
    assert manager.post(f"/admin/inventory/sale/pause/?ids={sale.pk}", form).status_code == 302
    assert (sale.ledger.count(), LogEntry.objects.count()) == (2, 1)


def test_support_cannot_export_from_the_list(make_staff, manager, make_sale, make_order):
    selection = {"action": "export", "index": 0, "_selected_action": [make_order(make_sale()).pk]}
    assert not make_staff("support").post("/admin/orders/order/", selection).streaming
    assert manager.post("/admin/orders/order/", selection).streaming


def test_manager_can_release_locks_but_not_grant_permissions(manager):
    assert manager.user.has_perm("locks.force_release")
    assert manager.post(f"/admin/auth/user/{manager.user.pk}/change/", {}).status_code == 403
    assert manager.get("/admin/auth/group/").status_code == 403


def test_superuser_cannot_edit_or_delete_orders_payments_stock_or_ledger(
    make_staff, make_sale, make_paid_order
):
    order, owner = make_paid_order(make_sale()), make_staff(is_superuser=True)
    owner.submit_action("inventory/sale", "pause", order.sale)
    rows = [order, order.payments.get(), order.sale.stock, order.sale.ledger.first(), LogEntry.objects.get()]
    for row in rows:
        base = f"/admin/{row._meta.app_label}/{row._meta.model_name}/"
        assert owner.get(f"{base}{row.pk}/change/").status_code == 200
        for page in ("add/", f"{row.pk}/change/", f"{row.pk}/delete/"):
            assert owner.post(base + page, {"post": "yes"}).status_code == 403, base + page
        owner.post(base, {"action": "delete_selected", "_selected_action": [row.pk], "post": "yes"})
        row.refresh_from_db()
    for parent in (f"auth/user/{order.buyer_id}", f"inventory/product/{order.sale.product_id}"):
        owner.post(f"/admin/{parent}/delete/", {"post": "yes"})
    assert (Order.objects.count(), LedgerEntry.objects.count()) == (1, 3)


def test_admin_sign_in_limits_failed_attempts(client, make_buyer, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    guessed, other, buyer = (make_buyer(password="right", is_staff=staff) for staff in (True, True, False))

    def sign_in(user, password):
        return client.post("/admin/login/", {"username": user.username, "password": password})

    for _ in range(5):
        assert "Please enter the correct" in sign_in(guessed, "wrong").text
    assert "Too many failed login attempts" in sign_in(guessed, "right").text
    assert "Please enter the correct" in sign_in(buyer, "right").text
    assert sign_in(other, "right").status_code == 302


def test_viewer_cannot_read_or_filter_by_ledger_notes(make_staff, make_sale, make_order):
    support, viewer = make_staff("support"), make_staff("viewer")
    support.submit_action("orders/order", "cancel", make_order(make_sale()), reason="Ada phoned")
    ledger_url = "/admin/inventory/ledgerentry/"
    for url in ledger_url, f"{ledger_url}{LedgerEntry.objects.latest('pk').pk}/change/":
        assert "Ada phoned" in support.get_text(url)
        assert "Ada phoned" not in viewer.get_text(url)
    assert viewer.get(ledger_url, {"note__contains": "Ada"}).status_code == 400
