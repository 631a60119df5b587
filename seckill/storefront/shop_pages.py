"""The pages that come from the shop settings: contact, terms, privacy and the accent colour's style sheet."""

from typing import cast

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404, render
from django.template.loader import render_to_string
from django.utils.cache import patch_cache_control
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods, require_safe

from orders.shop.cache import get_shop_settings
from orders.shop.colors import build_palette
from orders.shop.models import TermsVersion, load_shop_settings
from orders.shop.terms import accept_terms
from seckill.storefront.public import render_public_page

THEME_MAX_AGE_SECONDS = 24 * 3600  # The URL contains the colour, so a new colour has a new URL.


class AcceptanceForm(forms.Form):
    version = forms.IntegerField(widget=forms.HiddenInput)
    accept = forms.BooleanField(
        label=_("I accept these terms"), error_messages={"required": _("Accept the terms to continue.")}
    )


@require_safe
def show_contact(request: HttpRequest) -> HttpResponse:
    if not get_shop_settings().has_contact:
        raise Http404
    return render_public_page(request, "shop/contact.html", {})


@require_safe
def show_terms(request: HttpRequest) -> HttpResponse:
    return render_document(request, str(_("Terms")), get_shop_settings().terms)


@require_safe
def show_privacy_policy(request: HttpRequest) -> HttpResponse:
    return render_document(request, str(_("Privacy")), get_shop_settings().privacy_policy)


def render_document(request: HttpRequest, title: str, text: str) -> HttpResponse:
    if not text:
        raise Http404
    return render_public_page(request, "shop/document.html", {"title": title, "text": text})


@require_safe
def show_terms_version(request: HttpRequest, version_id: int) -> HttpResponse:
    """Show the text that an order's buyer accepted. Only they and staff may read a withdrawn text."""
    versions = TermsVersion.objects.all()
    if not request.user.has_perm("orders.view_order"):
        versions = versions.filter(acceptances__buyer=request.user.pk or 0)
    version = get_object_or_404(versions, pk=version_id)
    context = {"title": _("Terms"), "text": version.text, "published_at": version.published_at}
    return render(request, "shop/document.html", context)


@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def confirm_terms(request: HttpRequest) -> HttpResponse:
    """Record that the buyer accepts the version that the form displayed, then redirect to `?next=`."""
    buyer_id, next_url = cast(int, request.user.pk), request.GET.get("next", "")
    if not next_url.startswith("/") or not url_has_allowed_host_and_scheme(next_url, None):
        next_url = "/"
    version = load_shop_settings().terms_version  # Not from the cache, which may hold the previous version.
    if not version or version.acceptances.filter(buyer=buyer_id).exists():
        return HttpResponseRedirect(next_url)
    form, status = AcceptanceForm(initial={"version": version.pk}), 200
    if request.method == "POST":
        if request.POST.get("version") != str(version.pk):
            status = 409
        elif (form := AcceptanceForm(request.POST)).is_valid():
            accept_terms(buyer_id, version.pk)
            return HttpResponseRedirect(next_url)
        else:
            status = 400
    context = {"text": version.text, "form": form, "has_changed": status == 409}
    return render(request, "shop/accept_terms.html", context, status=status)


@require_safe
def serve_theme(request: HttpRequest, hex_digits: str) -> HttpResponse:
    """The CSP forbids an inline style. This reads no settings, so it works during a database outage."""
    palettes = {scheme: build_palette(f"#{hex_digits}", scheme) for scheme in ("light", "dark")}
    response = HttpResponse(render_to_string("shop/theme.css", palettes), content_type="text/css")
    patch_cache_control(response, public=True, max_age=THEME_MAX_AGE_SECONDS)
    return response
