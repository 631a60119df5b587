from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from inventory.models import Sale, Stock
from inventory.sales import edit_sale
from inventory.stock import restock
from orders.checkout.purchase import place_orders
from orders.fulfillment.addresses import DELIVERY_FIELDS
from orders.fulfillment.delivery import hash_details, read_delivery, save_delivery
from orders.fulfillment.shipments import Parcel, save_shipments
from orders.lifecycle import (
    cancel_pending_order,
    expire_overdue_orders,
    extend_hold,
    refund_paid_order,
    revive_expired_order,
)
from orders.models import ShippingRate
from orders.outcomes import PurchaseAttempt
from orders.payments.staff import record_payment
from orders.reports.audit import audit_sales

FEES = {"US": Decimal("4.95"), "CA": Decimal("4.95"), "CN": Decimal(0), "DE": Decimal("12.10")}
variant_indexes = st.integers(0, 1)
order_indexes = st.integers(0, 20)
requires_order = precondition(lambda self: self.statuses)


class Shop(RuleBasedStateMachine):
    def __init__(self, sale, buyers, units_by_variant):
        super().__init__()
        self.sale, self.buyers = sale, buyers
        self.available, self.statuses = dict(units_by_variant), {}
        self.countries, self.fees, self.shipped_numbers = {}, {}, set()

    def select_variant(self, index):
        return list(self.available)[index % len(self.available)]

    def select_order(self, index):
        order = self.sale.orders.get(number=list(self.statuses)[index % len(self.statuses)])
        return order, self.statuses[order.number]

    def get_remaining_limit(self, buyer):
        active = self.sale.orders.filter(buyer=buyer, status__in=["pending", "paid"])
        return self.sale.limit_per_buyer - sum(each.quantity for each in active)

    def end_order(self, order, status, returns=True):
        self.statuses[order.number] = status
        self.available[order.variant] += order.quantity * returns

    @rule(
        buyer=st.integers(0, 2),
        key=st.integers(0, 5),
        quantity=st.integers(1, 2),
        variant_index=variant_indexes,
    )
    def place_order(self, buyer, key, quantity, variant_index):
        buyer, variant = self.buyers[buyer], self.select_variant(variant_index)
        attempt = PurchaseAttempt.from_key(self.sale.pk, buyer.pk, b"%d" % key, quantity, variant=variant)
        max_quantity = min(self.available[variant], self.get_remaining_limit(buyer))
        is_accepted = attempt.number not in self.statuses and quantity <= max_quantity
        assert len(place_orders(self.sale, [attempt]).new_orders) == is_accepted
        if is_accepted:
            self.statuses[attempt.number] = "pending" if self.sale.price else "paid"
            self.available[variant] -= quantity

    @rule(price=st.sampled_from([Decimal(0), Decimal("9.90")]))
    def change_price(self, price):
        edit_sale(self.sale, {"price": price})

    @requires_order
    @rule(index=order_indexes, country=st.sampled_from(list(FEES)), by=st.sampled_from(["", "staff"]))
    def change_country(self, index, country, by):
        order, status = self.select_order(index)
        details = dict.fromkeys(DELIVERY_FIELDS, "x") | {"country": country}
        version, previous_country = hash_details(read_delivery(order)), self.countries.get(order.number)
        fee = FEES[country] if order.unit_price else 0
        is_editable = status in ("pending", "paid") and order.number not in self.shipped_numbers
        is_fee_fixed = status == "paid" and previous_country and not by
        if country == previous_country:
            assert not save_delivery(order, details, version, by=by)
        elif not is_editable or (is_fee_fixed and fee != self.fees.get(order.number, 0)):
            with pytest.raises(ValidationError):
                save_delivery(order, details, version, by=by)
        else:
            assert save_delivery(order, details, version, by=by)
            self.countries[order.number] = country
            if status == "pending":
                self.fees[order.number] = fee

    @requires_order
    @rule(index=order_indexes, country=st.sampled_from(list(FEES)))
    def pay_order_with_address(self, index, country):
        self.change_country(index, country, "")
        self.pay_order(index, "a")

    @requires_order
    @rule(index=order_indexes)
    def ship_order(self, index):
        order, status = self.select_order(index)
        result = save_shipments({order.pk: Parcel("UPS", "1")}, allow_untracked=False)
        is_ready = status == "paid" and order.number in self.countries
        assert bool(result.created) == (is_ready and order.number not in self.shipped_numbers)
        if is_ready:
            self.shipped_numbers.add(order.number)

    @requires_order
    @rule(index=order_indexes, reference=st.sampled_from("ab"))
    def pay_order(self, index, reference):
        order, status = self.select_order(index)
        record_payment(order, reference)
        if status == "pending":
            self.statuses[order.number] = "paid"

    @requires_order
    @rule(index=order_indexes)
    def cancel_order(self, index):
        order, status = self.select_order(index)
        assert cancel_pending_order(order) == (status == "pending")
        if status == "pending":
            self.end_order(order, "cancelled")

    @requires_order
    @rule(index=order_indexes)
    def expire_order(self, index):
        order, status = self.select_order(index)
        self.sale.orders.filter(pk=order.pk).update(pay_by=timezone.now())
        expire_overdue_orders()
        if status == "pending":
            self.end_order(order, "expired")

    @requires_order
    @rule(index=order_indexes, returns=st.booleans())
    def refund_order(self, index, returns):
        order, status = self.select_order(index)
        assert refund_paid_order(order, restock=returns) == (status == "paid")
        if status == "paid":
            self.end_order(order, "refunded", returns)

    @requires_order
    @rule(index=order_indexes)
    def extend_order(self, index):
        order, status = self.select_order(index)
        version = Stock.objects.get(sale=self.sale).version
        assert extend_hold(order, order.pay_by + timedelta(hours=1)) == (status == "pending")
        assert Stock.objects.get(sale=self.sale).version == version + (status == "pending")

    @requires_order
    @rule(index=order_indexes, later_buyers=st.lists(st.integers(0, 2), max_size=2))
    def revive_order(self, index, later_buyers):
        self.expire_order(index)
        index %= len(self.statuses)
        for buyer in later_buyers:  # These orders can take the released units, or the buyer's limit.
            self.place_order(buyer, 10 + len(self.statuses), 2, index)
        order, status = self.select_order(index)
        version, pay_by = Stock.objects.get(sale=self.sale).version, timezone.now() + timedelta(hours=1)
        if status != "expired":
            assert not revive_expired_order(order, pay_by)
        elif order.quantity > min(self.available[order.variant], self.get_remaining_limit(order.buyer)):
            with pytest.raises(ValidationError):
                revive_expired_order(order, pay_by)
        else:
            assert revive_expired_order(order, pay_by)
            assert Stock.objects.get(sale=self.sale).version == version + 1
            self.statuses[order.number] = "pending"
            self.available[order.variant] -= order.quantity

    @rule(change=st.sampled_from([-2, 1]), variant_index=variant_indexes)
    def restock_sale(self, change, variant_index):
        variant = self.select_variant(variant_index)
        if self.available[variant] + change < 0:
            with pytest.raises(ValidationError):
                restock(self.sale, change, variant=variant, note="recount")
        else:
            restock(self.sale, change, variant=variant, note="recount")
            self.available[variant] += change

    @invariant()
    def check_database_matches_model(self):
        assert dict(self.sale.variants.values_list("name", "available")) == self.available
        assert dict(self.sale.orders.values_list("number", "status")) == self.statuses
        orders = list(self.sale.orders.all())
        assert all(order.shipping_fee == self.fees.get(order.number, 0) for order in orders)
        revenue = sum(order.subtotal + order.shipping_fee for order in orders if order.status == "paid")
        assert Stock.objects.get(sale=self.sale).revenue_cents == revenue * 100
        assert not audit_sales(Sale.objects.filter(pk=self.sale.pk))


@pytest.mark.full
@pytest.mark.parametrize("units_by_variant", [{"": 4}, {"S": 2, "M": 3}], ids=["plain", "variants"])
def test_audit_passes_after_any_operation_sequence(make_sale, make_buyer, units_by_variant):
    units = units_by_variant.get("", units_by_variant)
    ShippingRate.objects.bulk_create(ShippingRate(country=code, fee=fee) for code, fee in FEES.items())
    buyers = [make_buyer() for _ in range(3)]
    run_state_machine_as_test(
        lambda: Shop(make_sale(units, limit_per_buyer=3), buyers, units_by_variant),
        settings=settings(max_examples=20, stateful_step_count=30),
    )
