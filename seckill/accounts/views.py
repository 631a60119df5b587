"""The account page on which a buyer downloads or erases their data."""

from typing import cast

from allauth.account.decorators import reauthentication_required
from django import forms
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _

from orders.support.buyers import export_buyer
from orders.support.erasure import erase_buyer, find_open_orders


class ErasureForm(forms.Form):
    # A page that stays open while another account signs in must not erase that account.
    account = forms.IntegerField(widget=forms.HiddenInput)
    confirm = forms.BooleanField(label=_("I understand that this cannot be undone"))


@login_required
@reauthentication_required  # type: ignore[untyped-decorator]
def manage_data(request: HttpRequest) -> HttpResponse:
    buyer = cast(User, request.user)
    form = ErasureForm(request.POST or None, initial={"account": buyer.pk})
    rejection = ""
    if form.is_valid():
        try:
            if form.cleaned_data["account"] != buyer.pk:
                raise ValidationError(
                    _("Nothing was erased, because you are now signed in to another account.")
                )
            erase_buyer(buyer)
        except ValidationError as error:
            form, rejection = ErasureForm(initial=form.initial), error.messages[0]
        else:
            logout(request)
            return render(request, "account/erased.html")
    context = {"form": form, "rejection": rejection, "open_orders": find_open_orders(buyer)}
    return render(request, "account/data.html", context, status=409 if rejection else 200)


@login_required
@reauthentication_required  # type: ignore[untyped-decorator]
def download_data(request: HttpRequest) -> HttpResponse:
    return build_download_response(cast(User, request.user))


def build_download_response(buyer: User) -> HttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, f"account-{buyer.pk}.json")}
    return HttpResponse(export_buyer(buyer), "application/json", headers=headers)
