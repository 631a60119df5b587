import io
from datetime import timedelta
from decimal import Decimal
from functools import partial

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from inventory import stock
from inventory.importing import run as importing
from inventory.models import LedgerEntry, Product, Sale, Stock
from inventory.sales import close_sale, edit_sale
from orders.checkout import purchase
from orders.outcomes import PurchaseAttempt, Rejection
from orders.reports.audit import audit_sales
from tests.purchase_helpers import run_concurrently

RUNNING = {"opens_at": "2020-01-01 10:00"}


def build_row(slug, **cells):
    window = {"opens_at": "2098-01-01 10:00", "closes_at": "2099-01-01 10:00"}
    return {"slug": slug, "sku": slug, "name": "Kettle", "price": "9.90", "units": 10, **window, **cells}


def build_csv(*rows):
    return "\n".join(",".join(map(str, cells)) for cells in [rows[0], *(each.values() for each in rows)])


def import_rows(*rows, **options):
    return importing.import_sales(io.BytesIO(build_csv(*rows).encode()), **options)


def get_error_locations(report):
    return [(error.row, error.column) for error in report.errors]


def get_slugs(changes):
    return [change.slug for change in changes]


def get_updated_columns(report):
    return {change.slug: list(change.values) for change in report.updated}


def dump_tables():
    return [list(model.objects.order_by("pk").values()) for model in (Product, Sale, Stock, LedgerEntry)]


def test_dry_run_returns_same_report_as_import(db):
    import_rows(build_row("same"), build_row("changed"))
    rows, before = (
        [build_row("same"), build_row("changed", price=5, units=12, name="Pot"), build_row("new")],
        dump_tables(),
    )
    report = import_rows(*rows, dry_run=True)
    assert dump_tables() == before
    assert (get_slugs(report.created), get_slugs(report.unchanged)) == (["new"], ["same"])
    assert report.updated[0].format_values() == [
        ("price", "9.90 USD", "5.00 USD"),
        ("units", "10", "12"),
        ("name", "Kettle", "Pot"),
    ]
    assert get_slugs(report.updated) == ["changed"]
    assert import_rows(*rows, by="ada") == report
    changed = Sale.objects.get(slug="changed")
    assert (changed.price, changed.stock.available, changed.product.name) == (5, 12, "Pot")
    assert changed.ledger.latest("id").by == "ada"
    assert audit_sales(Sale.objects.all()) == []


def test_invalid_rows_are_all_reported_and_nothing_is_written(db):
    import_rows(build_row("old"), build_row("moved"))
    before = dump_tables()
    bad = [
        build_row("a", price="x", units="y"),
        build_row("new"),
        build_row("b", sku="new", name="Pot"),
        build_row("moved", sku="c"),
    ]
    report = import_rows(build_row("old", price=1), build_row("new"), *bad)
    assert get_error_locations(report) == [(4, "price"), (4, "units"), (5, "slug"), (6, "name"), (7, "sku")]
    assert dump_tables() == before


def test_reimport_preserves_restock_and_pause(make_order):
    import_rows(build_row("drop", **RUNNING))
    sale = Sale.objects.get()
    make_order(sale)
    stock.restock(sale, 5, note="found more")
    stock.set_paused(sale, True)
    before = dump_tables()
    assert (
        get_slugs(import_rows(build_row("drop", **RUNNING)).unchanged)
        == get_slugs(import_rows(build_row("drop", units=15, **RUNNING)).unchanged)
        == ["drop"]
    )
    assert get_error_locations(import_rows(build_row("drop", units=20, **RUNNING))) == [(2, "units")]
    assert dump_tables() == before


def test_reimport_does_not_reopen_sale_closed_early(db):
    import_rows(build_row("drop", **RUNNING))
    close_sale(Sale.objects.get(), by="ada", note="A recall")
    assert get_error_locations(import_rows(build_row("drop", **RUNNING))) == [(2, "closes_at")]
    edit_sale(Sale.objects.get(), {"closes_at": timezone.now() + timedelta(hours=1)})
    assert get_updated_columns(import_rows(build_row("drop", **RUNNING))) == {"drop": ["closes_at"]}


def test_import_extends_sale_that_closed_on_schedule(make_buyer, make_order):
    import_rows(build_row("drop", closes_at="2021-01-01", **RUNNING))
    sale = Sale.objects.get()
    purchase.place_orders(sale, [PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"late", 1)])
    assert Stock.objects.get().sealed
    import_rows(build_row("drop", **RUNNING))
    assert make_order(sale).status == "pending"


def test_import_rejects_unpublishing_sale_with_orders(make_order):
    draft = build_row("drop", published="no", **RUNNING)
    import_rows(draft | {"published": "yes"})
    assert get_updated_columns(import_rows(draft, dry_run=True)) == {"drop": ["published"]}
    make_order(Sale.objects.get())
    assert get_error_locations(import_rows(draft)) == [(2, "published")]


def test_sku_is_unicode_normalized(db):
    import_rows(build_row("a", sku="caf\u00e9"), build_row("b", sku="cafe\u0301"))
    assert Product.objects.get().sku == "café"


def test_formula_error_text_is_rejected(db):
    report = import_rows(
        build_row("a", sku="#N/A"), build_row("b", name="#REF!"), build_row("c", name="#1 kettle")
    )
    assert get_error_locations(report) == [(2, "sku"), (3, "name")]


def test_empty_cell_preserves_stored_value(db):
    import_rows(build_row("drop", published="no", usual_price=20))
    assert get_slugs(import_rows(build_row("drop", published="", usual_price="")).unchanged) == ["drop"]


def test_rows_with_same_sku_share_one_product(db):
    import_rows(build_row("monday", sku="kettle"), build_row("friday", sku="kettle"))
    assert Product.objects.get().sales.count() == 2


def test_order_between_plan_and_apply_rolls_back_import(make_order, monkeypatch):
    import_rows(build_row("drop", limit_per_buyer=2, **RUNNING))
    apply_plan = importing.apply_plan

    def apply_after_order(*arguments, **options):
        make_order(Sale.objects.get(), quantity=2)
        apply_plan(*arguments, **options)

    monkeypatch.setattr(importing, "apply_plan", apply_after_order)
    [error] = import_rows(
        build_row("drop", limit_per_buyer=1, **RUNNING), build_row("new", limit_per_buyer=1)
    ).errors
    assert "changed during the import" in error.message
    assert (Sale.objects.get().limit_per_buyer, Product.objects.count()) == (2, 1)


def test_import_during_batch_makes_batch_retry_with_new_limit(make_buyer, monkeypatch):
    import_rows(build_row("drop", limit_per_buyer=2, **RUNNING))
    sale, versions, commit = Sale.objects.get(), [], purchase.commit_decision

    def commit_after_import(snapshot, decision):
        versions.append(snapshot.stock.version)
        # Import on another thread, which cannot acquire the product lock that this thread holds.
        [report] = run_concurrently(partial(import_rows, build_row("drop", limit_per_buyer=1, **RUNNING)))
        assert not report.errors
        commit(snapshot, decision)

    monkeypatch.setattr(purchase, "commit_decision", commit_after_import)
    attempts = [PurchaseAttempt.from_key(sale.pk, make_buyer().pk, b"key", quantity) for quantity in (2, 1)]
    assert purchase.place_orders(sale, attempts).outcomes[0] == Rejection.LIMIT_REACHED
    assert (versions, sale.orders.get().quantity) == ([0, 1], 1)
    assert audit_sales(Sale.objects.all()) == []


def test_sale_with_orders_is_updated_last(make_order):
    import_rows(*[build_row(slug, **RUNNING) for slug in "abc"])
    make_order(Sale.objects.get(slug="a"))
    import_rows(*[build_row(slug, price=1, **RUNNING) for slug in "abc"])
    edited = LedgerEntry.objects.filter(reason="edited").order_by("id").values_list("sale__slug", flat=True)
    assert (len(edited), edited.last()) == (3, "a")


def test_concurrent_imports_create_each_sale_once(db):
    reports = run_concurrently(*[partial(import_rows, build_row("a"), build_row("b"))] * 2)
    assert sorted(get_slugs(report.created) for report in reports) == [[], ["a", "b"]]
    assert audit_sales(Sale.objects.all()) == []


@pytest.mark.full
def test_import_of_10000_rows_uses_constant_query_count(db):
    for offset in (0, 1):
        with CaptureQueriesContext(connection) as queries:
            report = import_rows(
                *[build_row(f"s{n}", units=n + offset, price=f"{n + offset}.50") for n in range(10_000)]
            )
        assert len(report.updated if offset else report.created) == 10_000
        assert len(queries) < 25
    stored = Sale.objects.values_list("slug", "product__sku", "price", "stock__available")
    assert set(stored) == {(f"s{n}", f"s{n}", Decimal(f"{n + 1}.50"), n + 1) for n in range(10_000)}


def test_command_prints_counts_or_errors(db, tmp_path):
    file = tmp_path / "sales.csv"
    with pytest.raises(CommandError, match="No such file"):
        call_command("import_sales", file)
    file.write_text(build_csv(build_row("a")))
    assert call_command("import_sales", file, "--dry-run").startswith("Dry run")
    assert call_command("import_sales", file) == "1 created, 0 updated, 0 unchanged"
    file.write_text(build_csv(build_row("a", units="ten")))
    with pytest.raises(
        CommandError, match=r"Nothing was imported.\nrow 2, units: 'ten': This is not a number"
    ):
        call_command("import_sales", file)


def test_command_prints_old_and_new_values_and_warnings(db, tmp_path, capsys):
    import_rows(build_row("drop", published="no"))
    file = tmp_path / "sales.csv"
    past = {"opens_at": "2020-01-01", "closes_at": "2020-01-02"}
    file.write_text(
        build_csv(build_row("drop", price=5, published="yes"), build_row("old", published="", **past))
    )
    call_command("import_sales", file)
    output = capsys.readouterr().out
    assert "drop: changes price 9.90 USD → 5.00 USD; published false → true" in output
    assert "old: new, published true; sku old" in output
    assert "Warning: drop: This publishes a sale that is now hidden." in output
    assert "Warning: old: This sale would already be closed" in output
    summary = LogEntry.objects.latest("id")
    assert (summary.object_repr, summary.user.username) == ("Import of 'sales.csv'", "command line")
    assert not summary.user.is_active
    assert not summary.user.has_usable_password()


def test_new_slug_cannot_rename_product_of_unlisted_running_sale(db):
    import_rows(build_row("drop", **RUNNING))
    before = dump_tables()
    [error] = import_rows(build_row("copy", sku="drop", name="Toaster")).errors
    assert "row 2, name: This would rename 'Kettle', the product of the sale drop." in str(error)
    assert dump_tables() == before


@pytest.mark.parametrize(("column", "closes_at"), [("name", "2021-01-01"), ("description", "2099-01-01")])
def test_product_edit_is_reported_and_recorded_for_unlisted_sale(db, column, closes_at):
    import_rows(build_row("drop", description="Kettle", closes_at=closes_at, **RUNNING))
    report = import_rows(build_row("next", sku="drop", **{column: "Toaster"}), by="ada", note="Spring")
    assert report.format_counts() == "Sales: 1 new, 1 changed, 0 unchanged."
    assert report.updated[0].format_values() == [(column, "Kettle", "Toaster")]
    note = f"Spring\n{column}: Kettle → Toaster"
    assert Sale.objects.get(slug="drop").ledger.values_list("by", "note").latest("id") == ("ada", note)
    history = LogEntry.objects.filter(change_message=note).values_list("content_type__model", flat=True)
    assert sorted(history) == ["product", "sale"]
    assert audit_sales(Sale.objects.all()) == []


@pytest.mark.parametrize(("column", "first", "second"), [("slug", "Kettle", "kettle"), ("sku", "É", "é")])
def test_key_that_differs_only_in_case_is_rejected(db, column, first, second):
    rows = build_row("a") | {column: first}, build_row("b") | {column: second}
    assert get_error_locations(import_rows(*rows)) == [(3, column)]
    import_rows(rows[0])
    [error] = import_rows(rows[1]).errors
    assert error.message == f"{second!r} differs from {first!r} only in letter case."


def test_stored_keys_that_differ_only_in_case_remain_editable(make_sale):
    for slug in "Kettle", "kettle":
        make_sale(slug=slug, product=Product.objects.create(sku=slug, name="Kettle"))
    assert len(import_rows(build_row("Kettle"), build_row("kettle")).updated) == 2


def test_edit_uses_currency_of_sale_after_setting_changes(db, settings):
    import_rows(build_row("dollars"))
    settings.SECKILL_CURRENCY = "JPY"
    report = import_rows(build_row("dollars", price="$5.50"), build_row("yen", price="¥100"))
    assert report.updated[0].format_values() == [("price", "9.90 USD", "5.50 USD")]
    settings.SECKILL_CURRENCY = "USD"
    errors = [import_rows(build_row("yen", price=price)).errors[0].message for price in ("$200", "200.50")]
    assert "not an amount in JPY" in errors[0]
    assert "JPY has no fractions" in errors[1]
    assert set(Sale.objects.values_list("price", "currency")) == {(Decimal("5.50"), "USD"), (100, "JPY")}
