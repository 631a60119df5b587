"""Payment views: the start, the browser's return, Stripe's webhook and the demo provider's page."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from orders.backoff import get_retry_time
from orders.fulfillment.delivery import is_address_missing
from orders.models import Order, OrderStatus, Payment, PaymentState
from orders.payments.demo import schedule_late_payment
from orders.payments.providers import ProviderError, get_provider, get_provider_name
from orders.payments.reconciliation import reconcile_payment, record_provider_error
from orders.payments.transitions import abandon_payment, record_received_payment
from orders.shop.terms import must_accept_before_paying

MAX_STARTED_PAYMENTS_PER_ORDER = 20


@login_required
def start_payment(request: HttpRequest, number: str) -> HttpResponse:
    order = get_object_or_404(Order.objects.select_related("sale"), number=number, buyer=request.user.pk)
    provider = get_provider_name(order.sale)
    # A payment started after `pay_by` would extend the hold by another grace period.
    is_payable = order.status == OrderStatus.PENDING and timezone.now() < order.pay_by
    if request.method != "POST" or not is_payable or not provider:
        return redirect(order)
    if must_accept_before_paying(order):
        return redirect(reverse("accept_terms", query={"next": order.get_absolute_url()}))
    if order.payments.filter(state=PaymentState.STARTED).count() >= MAX_STARTED_PAYMENTS_PER_ORDER:
        messages.error(request, _("You have started too many payments for this order. Finish one of them."))
        return redirect(order)
    if is_address_missing(order):
        messages.error(request, _("Enter the delivery address before you pay."))
        return redirect(order)
    with transaction.atomic():
        # `save_delivery` takes the same row lock, so it either sees this payment or has already set the fee.
        order.refresh_from_db(fields=["shipping_fee"], from_queryset=Order.objects.select_for_update())
        payment = order.payments.create(
            provider=provider, amount=order.total, currency=order.currency, follow_up_at=get_retry_time(0)
        )
    try:
        return redirect(get_provider(provider).start_payment(payment))
    except ProviderError as error:
        record_provider_error(payment, error)
        abandon_payment(payment)
        messages.error(
            request, _("The payment page could not be opened, and nothing was charged. Try again.")
        )
        return redirect(order)


@never_cache
def handle_payment_return(request: HttpRequest, key: str) -> HttpResponse:
    """Query the provider, because a request to the return URL does not prove payment."""
    payment = get_object_or_404(Payment.objects.select_related("order__sale"), key=key)
    if not payment.received_at:
        reconcile_payment(payment)
    return redirect(payment.order)


@csrf_exempt
@require_POST
def handle_stripe_webhook(request: HttpRequest) -> HttpResponse:
    if not settings.STRIPE_WEBHOOK_SECRET:
        raise Http404
    from orders.payments.stripe import handle_event  # A shop without Stripe never loads its large SDK.

    try:
        handle_event(request.body, request.headers.get("Stripe-Signature", ""))
    except ValueError:
        return HttpResponseBadRequest("The signature is missing, wrong or too old.", "text/plain")
    except ProviderError:
        return HttpResponse("Stripe's API could not be queried. Send the event again.", "text/plain", 503)
    return HttpResponse(status=204)


@never_cache
@csrf_exempt  # As at a real provider, the secret URL is the credential, and no cookie is read.
def handle_demo_payment(request: HttpRequest, key: str) -> HttpResponse:
    if not settings.SECKILL_DEMO:
        raise Http404
    payment = get_object_or_404(Payment.objects.select_related("order__sale"), key=key, provider="demo")
    match request.POST.get("outcome"):
        case "succeed":
            record_received_payment(payment, payment.amount, payment.currency, f"demo-{payment.pk}")
        case "fail":
            abandon_payment(payment)
        case "late":
            schedule_late_payment(payment)
        case _:
            return render(request, "payments/demo.html", {"payment": payment})
    return redirect(payment.order)
