"""Middleware for every response that Django renders."""

import logging

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.cache import add_never_cache_headers
from django.utils.deprecation import MiddlewareMixin

from orders.errors import TRANSIENT_ERRORS

RETRY_AFTER_SECONDS = 2

log = logging.getLogger(__name__)


class Outages(MiddlewareMixin):
    """Return 503 instead of 500 if Redis or the database is unavailable."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, TRANSIENT_ERRORS):
            return None
        log.error("%r: returned HTTP 503: %r", request.path, error)
        # Render without the request, because loading its user needs the unavailable server.
        return HttpResponse(
            render_to_string("503.html"), status=503, headers={"Retry-After": RETRY_AFTER_SECONDS}
        )


class PrivateByDefault(MiddlewareMixin):
    """Forbid caching unless the view sets Cache-Control."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if "Cache-Control" not in response:
            add_never_cache_headers(response)
        return response


class SignedInHint(MiddlewareMixin):
    """Set a cookie that tells a public page's script whether a user is signed in. It authorizes nothing."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if request.session.modified:
            if request.user.is_authenticated:
                age = None if request.session.get_expire_at_browser_close() else settings.SESSION_COOKIE_AGE
                response.set_cookie("signed_in", "1", age, samesite="Lax")
            else:
                response.delete_cookie("signed_in")
        return response
