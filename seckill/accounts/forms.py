"""allauth's forms, with a sign-up challenge and without matches on unverified secondary addresses."""

import json
from typing import Any

from allauth.account import forms as allauth_forms
from allauth.account.models import EmailAddress
from allauth.core import context
from django import forms
from django.conf import settings
from django.db.models import F
from django.http import HttpRequest
from django.utils.translation import gettext as _

from orders.admission.challenge import create_challenge, redeem_solution
from orders.support.buyers import find_address_owners
from orders.support.limits import transfer_counted_orders
from seckill.accounts.adapter import enforce_rate_limit

CHALLENGE_PURPOSE = "sign-up"


class ChallengeInput(forms.HiddenInput):
    class Media:
        js = [forms.Script("admission/signup.js", type="module")]


class SignupForm(allauth_forms.SignupForm):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if settings.SECKILL_PRODUCTION:
            widget = ChallengeInput({"data-challenge": json.dumps(create_challenge(CHALLENGE_PURPOSE))})
            self.fields["altcha"] = forms.CharField(required=False, widget=widget)

    def validate_unique_email(self, value: str) -> Any:
        return super().validate_unique_email(value) if find_address_owners(value) else value

    def clean_altcha(self) -> None:
        if not redeem_solution(self.cleaned_data["altcha"], CHALLENGE_PURPOSE):
            raise forms.ValidationError(
                _("Your browser could not be checked. Make sure that JavaScript is on, and try again.")
            )

    def clean(self) -> Any:
        cleaned_data = super().clean()
        if not self.errors:
            enforce_rate_limit(context.request, "sign_up", cleaned_data["email"].lower())
        return cleaned_data

    def save(self, request: HttpRequest) -> Any:
        # allauth does not store an address that another account lists, even unverified.
        unverified = EmailAddress.objects.filter(email=self.cleaned_data["email"].lower(), verified=False)
        unverified.exclude(user__email=F("email")).delete()
        user = super().save(request)
        transfer_counted_orders(user)
        return user


class ResetPasswordForm(allauth_forms.ResetPasswordForm):  # type: ignore[misc]
    def clean_email(self) -> str:
        email: str = super().clean_email()
        self.users = [user for user in find_address_owners(email) if user.is_active]
        return email
