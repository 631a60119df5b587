"""The purchase without JavaScript. The sale page is public, so the key and CSRF token need this page."""

from typing import cast

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.views.decorators.http import require_http_methods

from inventory.models import Sale, SaleState, Stock
from orders.admission.passes import Pass
from orders.admission.policy import Admission, Prerequisite, admit_buyer
from orders.admission.waiting_room import QueuePosition
from orders.models import ACTIVE_STATUSES, Order
from orders.nonces import get_nonces
from orders.outcomes import PurchaseAttempt, Receipt, Rejection
from seckill.api.routes import get_router, place_order_from_view
from seckill.http.responses import PROBLEMS
from seckill.storefront.forms import PurchaseForm
from seckill.storefront.messages import BUYER_MESSAGES

MIN_REFRESH_SECONDS = 5
# The message codes with which the page still offers its form. With any other, a retry cannot succeed.
RETRYABLE_CODES = (
    None,
    "not_open",
    "paused",
    "all_held",
    "variant_sold_out",
    "price_changed",
    "too_fast",
    "busy",
)


@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def confirm_purchase(request: HttpRequest, slug: str) -> HttpResponse:
    sale = get_object_or_404(Sale.objects.select_related("product"), slug=slug, published=True)
    buyer_id, is_post = cast(int, request.user.pk), request.method == "POST"
    form = PurchaseForm(
        request.POST if is_post else {"quantity": 1, **request.GET.dict(), "key": derive_key(request, sale)}
    )
    if not form.is_valid():
        return render_confirmation(request, sale, form, Rejection.INVALID)
    admission: Admission = Rejection.TOO_FAST
    if get_router(request).buyer_routes.pass_limiter.allow_request(buyer_id):
        admission = admit_buyer(sale, buyer_id, get_nonces([buyer_id])[buyer_id])
    reason = None if isinstance(admission, Pass) else admission
    key, quantity, price, variant = (
        form.cleaned_data[name] for name in ("key", "quantity", "price", "variant")
    )
    attempt = PurchaseAttempt.from_key(sale.pk, buyer_id, key.encode(), quantity, price, variant=variant)
    # A repeated POST returns its order even if the waiting room would no longer admit the buyer.
    if is_post and (reason is None or Order.objects.filter(number=attempt.number).exists()):
        if isinstance(outcome := place_order_from_view(request, sale, attempt), Receipt):
            return redirect("order", outcome.number)
        reason = outcome
    if reason is Prerequisite.TERMS:
        return redirect(reverse("accept_terms", query={"next": request.get_full_path()}))
    return render_confirmation(request, sale, form, reason)


def derive_key(request: HttpRequest, sale: Sale) -> str:
    """Return an idempotency key that changes only when the buyer's next order commits.

    After a lost response, Back renders this page again. If the order has committed, the page lists it.
    If it is still in flight, the key is the same, so a second POST cannot create a second order.
    """
    order_count = sale.orders.filter(buyer=request.user.pk).count()
    return salted_hmac(__name__, f"{request.session.session_key}:{order_count}").hexdigest()


def render_confirmation(
    request: HttpRequest,
    sale: Sale,
    form: PurchaseForm,
    reason: Rejection | QueuePosition | Prerequisite | None,
) -> HttpResponse:
    """Render the order at the current price, with the `reason` why it was or would be rejected."""
    orders = list(sale.orders.filter(buyer=request.user.pk, status__in=ACTIVE_STATUSES).order_by("pk"))
    remaining_limit = sale.limit_per_buyer - sum(order.quantity for order in orders)
    state = Stock.objects.get(sale=sale).get_state(timezone.now())
    quantity, variant = form.cleaned_data.get("quantity", 1), form.cleaned_data.get("variant", "")
    available = sale.variants.filter(name=variant).values_list("available", flat=True).first()
    status, headers = 200, {}
    code: str | None = None
    if available is None and form.is_valid():
        code, status = "unknown_variant", 400
    elif isinstance(reason, QueuePosition):
        code, status = f"queued_{reason.state}", 202
        headers["Refresh"] = max(reason.retry_after, MIN_REFRESH_SECONDS)  # A reload keeps the position.
    elif reason:
        code, status = reason, PROBLEMS[reason][0]
        if reason in (Rejection.TOO_FAST, Rejection.BUSY):
            headers["Retry-After"] = 1
    elif quantity > remaining_limit:
        code = Rejection.LIMIT_REACHED
    elif state != SaleState.OPEN:
        code = Rejection.NOT_OPEN if state == SaleState.UPCOMING else state
    elif variant and not available:
        code = "variant_sold_out"
    elif form.cleaned_data["price"] not in (None, sale.price):
        code = Rejection.PRICE_CHANGED

    if reason == Rejection.SOLD_OUT:
        shortage = "variant_sold_out" if variant and not available else "too_few"
        code = state if state in (SaleState.ALL_HELD, SaleState.SOLD_OUT) else shortage
    elif code == Rejection.LIMIT_REACHED and remaining_limit > 0:
        code = "over_limit"
    context = {"sale": sale, "orders": orders, "quantity": quantity, "total": sale.price * quantity}
    context["variant"] = "" if available is None else variant
    if code:
        message = BUYER_MESSAGES[code]
        position = reason.place if isinstance(reason, QueuePosition) else None
        body = message.body.format(place=position, limit=sale.limit_per_buyer)
        context["message"] = message._replace(body=body)
    if code in RETRYABLE_CODES:  # Keep the key, so that a retry cannot create a second order.
        context["form"] = PurchaseForm(initial={**form.cleaned_data, "price": sale.price})
        context["is_retry"] = request.method == "POST" and code != Rejection.PRICE_CHANGED
    return HttpResponse(render_to_string("pages/buy.html", context, request), status=status, headers=headers)
