from django.core.management import call_command
from django.db import OperationalError, connection

from inventory.models import Product
from inventory.stock import acquire_product_lock
from locks.django.manager import shared_manager
from locks.django.removals import force_release
from seckill.admin import live


def test_lock_lists_name_the_product(manager, make_sale):
    product = Product.objects.create(sku="K-1", name="<b>Kettle")
    expected = f"product:{product.pk} · <b>Kettle (K-1)"
    with acquire_product_lock(product.pk), shared_manager().hold_all(["product:0", "product:x"]):
        [holder] = shared_manager().holders(f"product:{product.pk}")
        assert expected in manager.get_text("/admin/locks/heldlock/")
        assert expected in manager.get_text("/admin/locks/heldlock/release/", name=holder.name, token="t")
        assert expected in call_command("locks")
        force_release(holder.name, holder.token, by="test")
    assert expected in manager.get_text("/admin/locks/removal/")


def test_locks_command_works_during_database_outage(db):
    def raise_outage(*query):
        raise OperationalError

    with acquire_product_lock(1), connection.execute_wrapper(raise_outage):
        assert "product:1 " in call_command("locks")


def test_live_page_reports_only_its_own_stuck_lock(manager, make_sale, monkeypatch):
    sale, other_sale = make_sale(), make_sale()

    def get_live_text(sale):
        return manager.get_text(f"/admin/inventory/sale/{sale.pk}/figures/")

    with acquire_product_lock(sale.product_id):
        monkeypatch.setattr(live, "LOCK_LEASE_SECONDS", 3600)
        assert "stuck" not in get_live_text(sale)
        monkeypatch.setattr(live, "LOCK_LEASE_SECONDS", 0)
        assert f"The lock of {sale.product.name} ({sale.product.sku}) is stuck" in get_live_text(sale)
        assert "stuck" not in get_live_text(other_sale)
    assert "stuck" not in get_live_text(sale)
