"""Responses that are identical for every visitor, so that each process, Nginx or a CDN may cache them."""

from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.paginator import InvalidPage, Paginator
from django.db.models import Case, When
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.template.loader import render_to_string
from django.utils import timezone, translation
from django.utils.cache import patch_cache_control
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.static import serve

from inventory.models import Stock
from seckill.storefront.language import get_query_language
from seckill.storefront.messages import BUYER_MESSAGES

SALES_PER_PAGE = 24
PAGE_MAX_AGE_SECONDS = 2  # The page's script fetches the current status as soon as it loads.
PICTURE_MAX_AGE_SECONDS = 24 * 3600  # An upload gets a new file name, so a file never changes.


@require_safe
def list_sales(request: HttpRequest, page_number: int = 1) -> HttpResponse:
    """Order the sales: open with units available, then upcoming, then those without units."""
    now = timezone.now()
    rank = Case(When(sale__opens_at__gt=now, then=1), When(available=0, then=2), default=0)
    stocks = (
        Stock.objects.select_related("sale__product")
        .filter(sale__published=True, sale__rehearsal=False, sale__closes_at__gt=now)
        .order_by(rank, "sale__opens_at", "pk")
    )
    try:
        page = Paginator(stocks, SALES_PER_PAGE).page(page_number)
    except InvalidPage:
        raise Http404 from None
    offers = [build_offer(stock) for stock in page]
    return render_public_page(request, "pages/home.html", {"page": page, "offers": offers})


@require_safe
def show_sale(request: HttpRequest, slug: str) -> HttpResponse:
    stock = get_object_or_404(Stock.objects.select_related("sale__product"), sale__slug=slug)
    variants = stock.sale.variants.exclude(name="")
    context = {"offer": build_offer(stock), "variants": variants, "buyer_messages": BUYER_MESSAGES}
    if stock.sale.published:
        return render_public_page(request, "pages/sale.html", context)
    if not request.user.is_staff:
        raise Http404
    return render(request, "pages/sale.html", {**context, "language_query": ""})


@require_safe
@cache_control(public=True, max_age=PICTURE_MAX_AGE_SECONDS)
def serve_picture(request: HttpRequest, directory: str, name: str) -> HttpResponseBase:
    """Serve a product picture or the logo in a deployment without Nginx."""
    return serve(request, name, str(Path(settings.MEDIA_ROOT, directory)))


def build_offer(stock: Stock) -> dict[str, Any]:
    state = stock.get_state(timezone.now())
    return {"stock": stock, "sale": stock.sale, "product": stock.sale.product, "state": state.value}


def render_public_page(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    """Render in the language of `?lang=` or Accept-Language. A language cookie causes a redirect."""
    language = translation.get_language()
    query = f"?lang={language}" if get_query_language(request) else ""
    cookieless_request = HttpRequest()
    cookieless_request.META["HTTP_ACCEPT_LANGUAGE"] = request.headers.get("Accept-Language", "")
    if not query and language != translation.get_language_from_request(cookieless_request):
        return HttpResponseRedirect(f"{request.path}?lang={language}")
    # Without the request, the template cannot render a user, a flash message or a CSRF token.
    content = render_to_string(template, {**context, "public_path": request.path, "language_query": query})
    response = HttpResponse(content)
    patch_cache_control(response, public=True, max_age=PAGE_MAX_AGE_SECONDS)
    return response
