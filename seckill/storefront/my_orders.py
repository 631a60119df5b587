"""The signed-in buyer's orders."""

from datetime import datetime

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.formatting import format_money
from orders.fulfillment.addresses import DELIVERY_FIELDS, format_delivery
from orders.fulfillment.delivery import StaleDeliveryError, hash_details, read_delivery, save_delivery
from orders.fulfillment.forms import DeliveryForm
from orders.lifecycle import cancel_pending_order
from orders.models import ACTIVE_STATUSES, Delivery, Order, OrderStatus, PaymentState, RefundCause
from orders.payments.providers import get_provider_name

ORDERS_PER_PAGE = 20


def get_own_orders(request: HttpRequest) -> QuerySet[Order]:
    """Every view uses this queryset, so another buyer's order returns 404 like a missing one."""
    orders = Order.objects.filter(buyer=request.user.pk)
    return orders.select_related("sale__product", "shipment").prefetch_related("payments")


@login_required
def list_orders(request: HttpRequest) -> HttpResponse:
    paginator = Paginator(get_own_orders(request).order_by("-pk"), ORDERS_PER_PAGE)
    page = paginator.get_page(request.GET.get("page"))
    rows = [(order, get_display_status(order)) for order in page]
    return render(request, "pages/orders.html", {"page": page, "rows": rows})


@login_required
def show_order(request: HttpRequest, number: str) -> HttpResponse:
    order = get_object_or_404(get_own_orders(request), number=number)
    is_posted, is_paying = request.method == "POST", "pay" in request.POST
    if is_posted and order.status not in ACTIVE_STATUSES:
        messages.info(request, _("Nothing was changed: the order has ended."))
        return redirect(order)
    delivery, form, status = read_delivery(order), None, 200
    if order.sale.requires_delivery and is_posted:
        form = DeliveryForm(request.POST.dict())
        form.load_order(order, delivery)
        status = submit_delivery_form(order, form)
    if is_posted and status == 200:
        return redirect("pay", number, preserve_request=True) if is_paying else redirect(order)
    is_shipped = hasattr(order, "shipment")
    if form and (is_shipped or order.ended_at):  # The page has no form in which to show the error.
        messages.error(request, _("Nothing was changed: the address can no longer be edited."))
        return redirect(order)
    if form:  # The POST may have found newer details, or a payment. The next POST may replace these details.
        order, delivery = get_own_orders(request).get(pk=order.pk), read_delivery(order)
        if status == 409:
            form.data = {**form.data, "version": hash_details(delivery)}
    elif order.sale.requires_delivery and not (is_shipped or order.ended_at):
        buyer_details = Delivery.objects.filter(order__buyer=order.buyer_id).values(*DELIVERY_FIELDS)
        form = DeliveryForm(
            initial={**(delivery or buyer_details.last() or {}), "version": hash_details(delivery)}
        )
        form.load_order(order, delivery)
    payment_states = {payment.state for payment in order.payments.all()}
    display_status = get_display_status(order)
    context = {
        "order": order,
        "display_status": display_status,
        "version": get_order_version(order, display_status),
        "form": form,
        "delivery": delivery and format_delivery(delivery),
        "is_fee_open": form and form.shows_fees and not (delivery and delivery["country"]),
        "timeline": build_timeline(order),
        "provider": get_provider_name(order.sale),
        "has_started_payment": PaymentState.STARTED in payment_states,
        "has_payment_failed": payment_states == {PaymentState.ABANDONED},
    }
    return render(request, "pages/order.html", context, status=status)


def submit_delivery_form(order: Order, form: DeliveryForm) -> int:
    """Save the details, or add an error to `form`. Return the HTTP status."""
    if not form.is_valid():
        return 400
    try:
        save_delivery(order, form.get_details(), form.cleaned_data["version"])
    except StaleDeliveryError:
        form.add_error(None, _("The details above were saved from another page. Save again to replace them."))
        return 409
    except ValidationError as error:
        form.add_error(None, error)
        return 400
    return 200


@login_required
def get_order_status(request: HttpRequest, number: str) -> HttpResponse:
    order = get_object_or_404(get_own_orders(request), number=number)
    version = get_order_version(order, get_display_status(order))
    return JsonResponse({"status": order.status, "version": version, "server_time": timezone.now()})


@login_required
def cancel_order(request: HttpRequest, number: str) -> HttpResponse:
    order = get_object_or_404(get_own_orders(request), number=number)
    if request.method == "POST":
        try:
            # Pass no actor: staff without permission to view buyers can read the ledger.
            if not cancel_pending_order(order):
                messages.info(request, _("Nothing was changed: the order was no longer waiting for payment."))
        except ValidationError as error:  # The provider has not resolved a started payment.
            messages.error(request, error.messages[0])
    elif order.status == OrderStatus.PENDING:
        return render(request, "pages/cancel.html", {"order": order})
    return redirect(order)


def get_display_status(order: Order) -> str:
    """Return `order.status`, or a more specific value where that alone would mislead."""
    payment_states = {payment.state for payment in order.payments.all()}
    if order.status == OrderStatus.PENDING and timezone.now() >= order.pay_by:
        return "checking" if PaymentState.STARTED in payment_states else "overdue"
    if order.status == OrderStatus.REFUNDED and PaymentState.REFUND_DUE in payment_states:
        return "refunding"
    if order.status == OrderStatus.PAID and hasattr(order, "shipment"):
        return "shipped"
    return order.status


def get_order_version(order: Order, display_status: str) -> str:
    """Return a value that changes whenever the order page must be rendered again."""
    payment_states = sorted(f"{payment.state}:{payment.refunded_amount}" for payment in order.payments.all())
    shipment = str(getattr(order, "shipment", ""))
    return " ".join(
        [display_status, order.pay_by.isoformat(), str(order.total), shipment, *payment_states]
    ).strip()


def build_timeline(order: Order) -> list[tuple[datetime | None, str]]:
    """Return (time, text) for each event, oldest first. Events without a stored time are last."""
    events: list[tuple[datetime | None, str]] = [(order.placed_at, _("You placed the order."))]
    if order.ended_at:
        text_by_status: dict[str, str] = {
            OrderStatus.EXPIRED: _("The time to pay ran out, and the units went back on sale."),
            OrderStatus.CANCELLED: _("The order was cancelled, and the units went back on sale."),
            OrderStatus.REFUNDED: _("The shop cancelled the order."),
        }
        events.append((order.ended_at, text_by_status[order.status]))
    for change in order.address_changes.all():
        text = (
            _("The shop changed the address. It was: %s")
            if change.by
            else _("You changed the address. It was: %s")
        )
        events.append((change.changed_at, text % ", ".join(change.previous.splitlines())))
    if hasattr(order, "shipment"):
        events.append((order.shipment.shipped_at, _("We shipped the order.")))
    for payment in order.payments.all():
        if not payment.received_at:
            events.append((payment.started_at, _("You started a payment. We have not received it.")))
            continue
        amount = {"amount": format_money(payment.amount, payment.currency)}
        events.append((payment.received_at, _("We received your payment of %(amount)s.") % amount))
        # The order's own event already explains a refund by staff.
        cause = "" if payment.refund_cause == RefundCause.STAFF else f" {payment.get_refund_cause_display()}"
        if payment.state == PaymentState.REFUND_DUE:
            events.append((None, _("We are returning your payment of %(amount)s.") % amount + cause))
        elif payment.state == PaymentState.REFUNDED:
            text = _("We returned your payment of %(amount)s.") % amount + cause
            events.append((payment.refunded_at, text))
        elif payment.refunded_amount:  # A partial refund, made at the provider.
            amount = {"amount": format_money(payment.refunded_amount, payment.currency)}
            events.append((None, _("We returned %(amount)s of your payment.") % amount))
    return sorted(events, key=lambda event: (not event[0], event[0] or order.placed_at))
