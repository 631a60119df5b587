"""Effects of signing in and out, shared by the shop's and the admin's forms."""

import secrets
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.contrib.auth import HASH_SESSION_KEY, SESSION_KEY
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse

from orders.admission.rate_limit import RateLimiter
from orders.nonces import revoke_passes

DEVICE_COOKIE = "known_device"
DEVICE_COOKIE_LIFETIME = timedelta(days=365)
FALLBACK_LIMITS_PER_MINUTE = {"sign_in": 5, "sign_up": 5, "login_failed_on_account": 20}


class AccountSessionMiddleware:
    """Revoke an account's passes at sign-out or e-mail change, and set the device cookie at sign-in."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response
        # Per-process rate limiters, used while Redis is unavailable.
        self.fallback_limiters = {
            action: RateLimiter(limit, seconds=60) for action, limit in FALLBACK_LIMITS_PER_MINUTE.items()
        }

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # Reading the session on a public page would add `Vary: Cookie` and prevent caching.
        if not request.path_info.startswith(("/accounts/", "/admin/")):
            return self.get_response(request)
        request.META["seckill.fallback_limiters"] = self.fallback_limiters
        old_user_id, old_auth_hash = request.session.get(SESSION_KEY), request.session.get(HASH_SESSION_KEY)
        # The nonce hashes the address, so reverting a change would make the old passes valid again.
        email_query = User.objects.filter(pk=old_user_id or 0).values_list("email")
        is_account_form = request.method == "POST" and request.path_info.startswith("/accounts/")
        old_email = email_query.first() if is_account_form else None
        response = self.get_response(request)
        is_email_changed = old_email and old_email != email_query.first()
        if old_user_id and (request.session.get(SESSION_KEY) != old_user_id or is_email_changed):
            revoke_passes([int(old_user_id)])
        auth_hash = request.session.get(HASH_SESSION_KEY)
        if auth_hash and auth_hash != old_auth_hash:
            # Salted with `auth_hash`, the cookie is valid for one account, until its password changes.
            response.set_signed_cookie(
                DEVICE_COOKIE,
                secrets.token_hex(16),
                salt=auth_hash,
                max_age=DEVICE_COOKIE_LIFETIME,
                secure=settings.SESSION_COOKIE_SECURE,
                httponly=True,
                samesite="Lax",
            )
        return response


def get_device_id(request: HttpRequest, user: User) -> str | None:
    """Return the browser's id if it has signed in to `user` with the current password."""
    return request.get_signed_cookie(
        DEVICE_COOKIE, None, salt=user.get_session_auth_hash(), max_age=DEVICE_COOKIE_LIFETIME
    )
