"""allauth's hooks: rate limits on sign-in, confirmation of a secondary address, and mail errors."""

import logging
from contextlib import suppress
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.models import EmailAddress
from allauth.core import context, ratelimit
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.core.internal.ratelimit import get_ip
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage
from django.http import HttpRequest
from django.shortcuts import render
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from django_redis import get_redis_connection
from redis import RedisError

from orders.outbox.mail import save_mail_language
from orders.shop.cache import get_shop_settings
from orders.shop.mail import sign_message
from orders.support.buyers import find_address_owners
from seckill.accounts.middleware import get_device_id

CONFIRMATION_TEMPLATES = ("account/email/email_confirmation", "account/email/account_already_exists")

log = logging.getLogger(__name__)


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def authenticate(self, request: HttpRequest, **credentials: str) -> User | None:
        """Limit attempts per account and client, so that one client's failures do not block another."""
        login = credentials.get("email") or credentials.get("username", "")
        users = [*find_address_owners(login), *User.objects.filter(username=login)]
        # Key by id, so that an account's user name and addresses share one limit.
        account_key = f"id:{users[0].pk}" if users else f"login:{login.lower()}"
        device_id = get_device_id(request, users[0]) if users else None
        self.client_key = f"{account_key} {device_id or get_ip(request)}"

        # Correct passwords count too, because each attempt costs a password hash.
        enforce_rate_limit(request, "sign_in", self.client_key)
        if not device_id:
            enforce_rate_limit(request, "login_failed_on_account", account_key, dry_run=True)
        user: User | None = super().authenticate(request, **credentials)
        if user in users:  # allauth also matches unverified secondary addresses.
            return user
        ratelimit.consume(request, action="login_failed_on_account", key=account_key)
        return None

    def pre_authenticate(self, request: HttpRequest, **credentials: str) -> None:
        """allauth uses `email` only as the key of its `login_failed` limit."""
        super().pre_authenticate(request, email=self.client_key)

    def login(self, request: HttpRequest, user: User) -> None:
        super().login(request, user)
        save_mail_language(user.pk, get_language())

    def confirm_email(self, request: HttpRequest, email_address: EmailAddress) -> bool:
        user = email_address.user
        is_secondary = email_address.email != user.email.lower()
        if is_secondary and request.user != user:
            # Otherwise the recipient at a mistyped address could confirm it and then reset the password.
            raise ImmediateHttpResponse(redirect_to_login(request.get_full_path()))
        is_confirmed: bool = super().confirm_email(request, email_address)
        if is_confirmed and is_secondary:
            self.send_notification_mail("account/email/email_added", user, {"new_email": email_address.email})
        return is_confirmed

    def format_email_subject(self, subject: str) -> str:
        return f"[{get_shop_settings().name}] {subject}"

    def render_mail(self, template_prefix: str, email: str, values: dict[str, Any]) -> EmailMessage:
        site = {"name": get_shop_settings().name, "domain": values["current_site"].domain}
        return sign_message(super().render_mail(template_prefix, email, values | {"current_site": site}))

    def send_notification_mail(self, *args: Any, **kwargs: Any) -> None:
        # The change is already stored, so a mail error is only logged.
        with suppress(ImmediateHttpResponse):
            super().send_notification_mail(*args, **kwargs)

    def send_mail(self, template_prefix: str, email: str, values: dict[str, Any]) -> None:
        """Send the mail, or replace the response with a page that says that it was not sent."""
        request = context.request
        if template_prefix.startswith(CONFIRMATION_TEMPLATES) and not ratelimit.consume(
            request, action="confirmation_mail", key=email.lower()
        ):
            raise ImmediateHttpResponse(
                render(request, "account/mail_rate_limited.html", {"email": email}, status=429)
            )
        try:
            super().send_mail(template_prefix, email, values)
        except OSError as error:
            log.error("Failed to send mail %r: %r", template_prefix, error)
            response = render(request, "pages/mail_not_sent.html", {"email": email}, status=503)
            raise ImmediateHttpResponse(response) from error


def enforce_rate_limit(request: HttpRequest, action: str, key: str, dry_run: bool = False) -> None:
    try:
        get_redis_connection().ping()  # The cache ignores errors, so allauth would allow every attempt.
        is_allowed = ratelimit.consume(request, action=action, key=key, dry_run=dry_run)
    except RedisError:
        is_allowed = request.META["seckill.fallback_limiters"][action].allow_request(hash(key))
    if is_allowed:
        return
    if action == "login_failed_on_account":
        raise ValidationError(
            _("Too many wrong passwords. Use a browser that has signed in before, or reset your password.")
        )
    raise ValidationError(_("Too many tries. Wait a minute, then try again."))
