"""Staff actions that publish, pause, resume, restock, close or delete a sale."""

from django import forms
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inventory.models import MAX_UNITS, Sale, Variant
from inventory.sales import HAS_ORDERS, close_sale, edit_sale
from inventory.stock import restock, set_paused
from orders.rehearsal import delete_rehearsal
from seckill.admin.actions import StaffAction

CONTROL_PERMISSION = "inventory.steer_sale"


class Publish(StaffAction[Sale]):
    name, permission = "publish", "inventory.change_sale"
    label = _("Publish")
    explanation = _("Buyers see the sale from now on. It starts selling at its opening time.")

    @staticmethod
    def get_row_filter() -> Q:
        return Q(published=False)

    def apply_to_row(self, row: Sale, *, by: str, note: str) -> str:
        edit_sale(row, {"published": True}, by=by, note=note)
        return str(_("Published."))


class Pause(StaffAction[Sale]):
    name, permission = "pause", CONTROL_PERMISSION
    label = _("Pause")
    explanation = _(
        "Nobody can order until you resume. Orders that exist can still be paid, and still expire."
    )

    @staticmethod
    def get_row_filter() -> Q:
        return Q(closes_at__gt=timezone.now(), stock__paused=False)

    def apply_to_row(self, row: Sale, *, by: str, note: str) -> str:
        set_paused(row, True, by=by, note=note)
        return str(_("Paused."))


class Resume(StaffAction[Sale]):
    name, permission = "resume", CONTROL_PERMISSION
    label = _("Resume")
    explanation = _("Buyers can order again at once.")

    @staticmethod
    def get_row_filter() -> Q:
        return Q(closes_at__gt=timezone.now(), stock__paused=True)

    def apply_to_row(self, row: Sale, *, by: str, note: str) -> str:
        set_paused(row, False, by=by, note=note)
        return str(_("Resumed."))


class Restock(StaffAction[Sale]):
    name, permission, allows_bulk = "restock", CONTROL_PERMISSION, False
    label = _("Add or withdraw units")
    explanation = _("Added units are on sale at once. Only available units can be withdrawn.")

    change = forms.IntegerField(
        label=_("Units"),
        min_value=-MAX_UNITS,
        max_value=MAX_UNITS,
        help_text=_("50 adds fifty; -50 withdraws fifty."),
    )
    field_order = ["change"]

    def adapt_fields(self, rows: QuerySet[Sale]) -> None:
        if variants := Variant.objects.filter(sale__in=rows.values("pk")).exclude(name=""):
            label = _("%(name)s: %(available)d of %(units)d left")
            choices = [("", "---------"), *((each.name, label % vars(each)) for each in variants)]
            self.fields["variant"] = forms.ChoiceField(label=_("Variant"), choices=choices)
            self.order_fields(["variant"])

    def apply_to_row(self, row: Sale, *, by: str, note: str) -> str:
        change: int = self.cleaned_data["change"]
        variant = self.cleaned_data.get("variant", "")
        if not restock(row, change, variant=variant, by=by, note=note, key=self.cleaned_data["key"]):
            return ""
        message = str(_("Units added: %d.") if change > 0 else _("Units withdrawn: %d.")) % abs(change)
        return f"{variant}: {message}" if variant else message


class Close(StaffAction[Sale]):
    name, permission = "close", CONTROL_PERMISSION
    label = _("Close early")
    explanation = _("The closing time becomes now. Orders that exist can still be paid.")

    @staticmethod
    def get_row_filter() -> Q:
        return Q(closes_at__gt=timezone.now(), opens_at__lt=timezone.now())

    def apply_to_row(self, row: Sale, *, by: str, note: str) -> str:
        close_sale(row, by=by, note=note)
        return str(_("Closed."))


class Delete(StaffAction[Sale]):
    name, permission = "remove", "inventory.delete_sale"
    label = _("Delete")
    explanation = _("This cannot be undone. A rehearsal's orders, payments and test buyers go with it.")

    @staticmethod
    def get_row_filter() -> Q:
        return Q(rehearsal=True) | (Q(published=False) & ~Q(HAS_ORDERS))

    def apply_to_row(self, row: Sale, *, by: str, note: str) -> str:
        edit_sale(row, {"rehearsal": True}, by=by, note=note)  # Raises if a real order was placed meanwhile.
        delete_rehearsal(row)
        return str(_("Deleted."))
