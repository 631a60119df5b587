from functools import partial
from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import IntegrityError
from django.db.models import F

from inventory.models import MAX_UNITS, Stock
from inventory.stock import restock
from orders.models import Order
from tests.purchase_helpers import run_concurrently


def test_restock_pause_and_resume_commands_write_ledger_entries(make_sale):
    sale = make_sale(10)
    assert call_command("restock", sale.slug, "-4", reason="broken") == f"{sale}: 6 of 6 units available"
    for command in "pause", "pause", "resume":
        call_command(command, sale.slug)
        assert Stock.objects.get().paused == (command == "pause")
    assert list(sale.ledger.order_by("pk").values_list("reason", "change", "note")) == [
        ("offered", 10, ""),
        ("restocked", -4, "broken"),
        ("paused", 0, ""),
        ("resumed", 0, ""),
    ]
    assert Stock.objects.get().version == 3


def test_commands_report_invalid_arguments(make_sale):
    with pytest.raises(CommandError, match="No sale has the slug 'nothing'"):
        call_command("pause", "nothing")
    with pytest.raises(CommandError, match="'many' is not a whole number"):
        call_command("restock", make_sale().slug, "many", reason="why")


@pytest.mark.parametrize(
    ("change", "note", "cause"),
    [(-2, "why", "there are 1"), (0, "why", "zero"), (1, " ", "reason"), (MAX_UNITS, "why", "at most")],
)
def test_invalid_restock_leaves_stock_unchanged(make_sale, make_order, change, note, cause):
    sale = make_order(make_sale(2)).sale
    with pytest.raises(ValidationError, match=cause):
        restock(sale, change, note=note)
    assert Stock.objects.values_list("units", "available").get() == (2, 1)


@pytest.mark.parametrize(("key", "units"), [(uuid4(), 15), (None, 25)], ids=["same key", "control"])
def test_concurrent_restocks_apply_once_per_key(make_sale, key, units):
    run_concurrently(*[partial(restock, make_sale(10), 5, note="more", key=key)] * 3)
    assert Stock.objects.get().units == units


@pytest.mark.parametrize(
    ("model", "change", "constraint"),
    [
        (Stock, {"available": -1}, "stock_is_never_negative"),
        (Stock, {"sold": 2}, "stock_never_exceeds_units"),
        (Order, {"quantity": 0}, "order_has_units_and_price"),
        (Order, {"status": "paid"}, "order_status_fits_its_history"),
        (Order, {"status": "expired", "ended_at": F("pay_by")}, "order_status_fits_its_history"),
    ],
)
def test_check_constraints_reject_invalid_rows(make_sale, make_order, model, change, constraint):
    make_order(make_sale(2))
    with pytest.raises(IntegrityError, match=constraint):
        model.objects.update(**change)
