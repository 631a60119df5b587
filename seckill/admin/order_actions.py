"""Staff actions on orders and payments."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inventory.formatting import format_money, format_time
from inventory.models import MAX_PAYMENT_SECONDS
from orders import lifecycle
from orders.models import Order, OrderStatus, Payment, PaymentState, RefundCause
from orders.outbox.mail import is_fee_open
from orders.payments import staff
from orders.payments.providers import ProviderError
from orders.payments.reconciliation import confirm_manual_refund, reconcile_refunds
from orders.payments.transitions import get_refund_cause
from seckill.admin.actions import StaffAction

CONCURRENT_CHANGE_MESSAGE = _("It changed a moment ago, so nothing was done.")
PROVIDER_ERROR_MESSAGE = _("The request to the provider failed: %s")


class Cancel(StaffAction[Order]):
    name, permission = "cancel", "orders.cancel_order"
    label = _("Cancel unpaid order")
    explanation = _(
        "The units go back on sale and the buyer gets a mail. An order that turns out to be paid stays paid."
    )

    @staticmethod
    def get_row_filter() -> Q:
        return Q(status=OrderStatus.PENDING)

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        if not lifecycle.cancel_pending_order(row, by=by, note=note):
            raise forms.ValidationError(CONCURRENT_CHANGE_MESSAGE)
        return str(_("Cancelled."))


class ExtendHold(StaffAction[Order]):
    name, permission = "extend", "orders.pay_order"
    label = _("Give more time to pay")
    explanation = _(
        "The buyer gets a mail with the new deadline. An expired order takes its units again, "
        "if they are available and the buyer's limit allows it."
    )

    minutes = forms.IntegerField(
        label=_("Minutes from now"), min_value=1, max_value=MAX_PAYMENT_SECONDS // 60, initial=60
    )
    field_order = ["minutes"]

    @staticmethod
    def get_row_filter() -> Q:
        return Q(status__in=[OrderStatus.PENDING, OrderStatus.EXPIRED])

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        # Rounded up to a whole minute, so that a double submission computes the same deadline.
        next_minute = timezone.now().replace(second=0, microsecond=0) + timedelta(minutes=1)
        pay_by = next_minute + timedelta(minutes=self.cleaned_data["minutes"])
        if lifecycle.extend_hold(row, pay_by, by=by, note=note):
            return _("Held until %s.") % format_time(pay_by)
        if lifecycle.revive_expired_order(row, pay_by, by=by, note=note):
            return _("Revived, and held until %s.") % format_time(pay_by)
        row.refresh_from_db()
        if row.status != OrderStatus.PENDING:
            raise forms.ValidationError(CONCURRENT_CHANGE_MESSAGE)
        if row.pay_by > pay_by:
            raise forms.ValidationError(_("It is already held until %s.") % format_time(row.pay_by))
        return ""


class RecordPayment(StaffAction[Order]):
    name, permission, allows_bulk = "pay", "orders.pay_order", False
    label = _("Record a payment")
    explanation = _(
        "For money received in cash or by transfer. The order's exact total pays an unpaid order, and an "
        "expired one if its units are still available. Any other payment must be given back."
    )

    reference = forms.CharField(
        label=_("Reference"),
        max_length=staff.MAX_REFERENCE_LENGTH,
        help_text=_("Such as the number of the receipt or the transfer."),
    )
    amount = forms.DecimalField(
        label=_("Amount received"),
        min_value=Decimal("0.01"),
        max_digits=17,
        decimal_places=2,
        required=False,
        help_text=_("In the order's currency. Leave it empty if it is the order's total."),
    )
    allow_refund = forms.BooleanField(label=_("Record it even if it must be given back"), required=False)
    allow_shared_reference = forms.BooleanField(
        label=_("This reference covers several orders"), required=False
    )
    field_order = ["reference", "amount", "allow_refund", "allow_shared_reference"]
    # The buyer can change the country, and with it the total, while this form is open.
    displayed_total = forms.DecimalField(required=False, widget=forms.HiddenInput)

    def adapt_fields(self, rows: QuerySet[Any]) -> None:
        if not (order := rows.first()):
            return
        self.initial["displayed_total"] = order.total
        if order.status == OrderStatus.PENDING and is_fee_open(order):
            self.fields["amount"].help_text = _(
                "This order has no country yet, so its total has no shipping fee, and none is added once "
                "it is paid. To charge the fee, use “Correct the address” first."
            )

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        reference, amount = self.cleaned_data["reference"], self.cleaned_data["amount"] or row.total
        if not self.cleaned_data["amount"] and self.cleaned_data["displayed_total"] not in (None, row.total):
            raise forms.ValidationError(
                _("The total changed after you opened this form. Enter the amount that you received.")
            )
        if self.is_already_recorded(row, reference, amount):
            return ""
        allow_refund = self.cleaned_data["allow_refund"]
        if row.status == OrderStatus.EXPIRED and amount == row.total:
            pay_by = timezone.now() + timedelta(seconds=row.sale.pay_within_seconds)
            try:
                lifecycle.revive_expired_order(row, pay_by, by=by, note=note)
            except forms.ValidationError:
                if not allow_refund:
                    raise
            row.refresh_from_db()
        if (cause := get_refund_cause(row, amount, row.currency)) and not allow_refund:
            message = _("Nothing was recorded, because this payment would have to be given back. %s")
            raise forms.ValidationError(message % RefundCause(cause).label)
        payment = staff.record_payment(row, reference, amount)
        if payment.state == PaymentState.COUNTED:
            return _("Payment %s recorded.") % payment.reference
        message = _("Payment %(reference)s recorded, but it must be given back. %(cause)s")
        return message % {"reference": payment.reference, "cause": payment.get_refund_cause_display()}

    def is_already_recorded(self, order: Order, reference: str, amount: Decimal) -> bool:
        """Raise ValidationError if `reference` is recorded with another amount, or for another order."""
        staff_payments = Payment.objects.filter(provider="staff", received_at__isnull=False)
        payments = staff_payments.filter(reference__iexact=reference)
        conflict = payments.filter(order=order).first()
        if conflict and conflict.amount == amount:
            return True
        if not conflict and not self.cleaned_data["allow_shared_reference"]:
            conflict = payments.first()
        if conflict:
            message = _("This reference is already recorded: %(amount)s for order %(order)s.")
            values = {"amount": format_money(conflict.amount, conflict.currency), "order": conflict.order}
            raise forms.ValidationError(message % values)
        return False


class Refund(StaffAction[Order]):
    name, permission = "refund", "orders.refund_order"
    label = _("Refund paid order")
    explanation = _(
        "The whole amount goes back the way it came. Money that staff recorded stays under "
        "“refund due” until someone confirms that it was given back."
    )

    units = forms.ChoiceField(
        label=_("The units"),
        choices=[("restock", _("Put them back on sale")), ("keep", _("Do not sell them again"))],
        widget=forms.RadioSelect,
    )
    field_order = ["units"]

    @staticmethod
    def get_row_filter() -> Q:
        return Q(status=OrderStatus.PAID)

    def apply_to_row(self, row: Order, *, by: str, note: str) -> str:
        restock = self.cleaned_data["units"] == "restock"
        if not lifecycle.refund_paid_order(row, restock=restock, by=by, note=note):
            raise forms.ValidationError(CONCURRENT_CHANGE_MESSAGE)
        return str(_("Refund ordered, with restock.") if restock else _("Refund ordered, without restock."))


class RetryRefund(StaffAction[Payment]):
    name, permission = "retry", "orders.refund_order"
    label = _("Try the refund again")
    explanation = _("The shop does not repeat a refund that has failed. This sends one more.")

    @staticmethod
    def get_row_filter() -> Q:
        return Q(~Q(provider="staff"), state=PaymentState.REFUND_DUE, follow_up_at=None)

    def apply_to_row(self, row: Payment, *, by: str, note: str) -> str:
        try:
            reconcile_refunds(row, create=True, retry=True)
        except ProviderError as error:
            raise forms.ValidationError(PROVIDER_ERROR_MESSAGE % error) from error
        return f"{_('Refund requested again.')} {row.last_error}".strip()


class ConfirmRefund(StaffAction[Payment]):
    name, permission = "confirm", "orders.refund_order"
    label = _("Confirm refund made by hand")
    explanation = _(
        "This moves no money. Confirm first, then give the money back: "
        "it is refused if the provider has returned the money or may still do so."
    )

    @staticmethod
    def get_row_filter() -> Q:
        return Q(state=PaymentState.REFUND_DUE)

    def apply_to_row(self, row: Payment, *, by: str, note: str) -> str:
        try:
            if not confirm_manual_refund(row):
                raise forms.ValidationError(_("It has already been refunded. Do not give it back again."))
        except ProviderError as error:
            raise forms.ValidationError(PROVIDER_ERROR_MESSAGE % error) from error
        return str(_("Given back by hand."))
