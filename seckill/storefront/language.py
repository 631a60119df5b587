"""Language selection: `?lang=`, then the language cookie, then Accept-Language."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.middleware.locale import LocaleMiddleware
from django.utils import translation
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_safe

from orders.outbox.mail import save_mail_language

COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600


class QueryLocaleMiddleware(LocaleMiddleware):
    """Apply `?lang=`, and store it in the cookie so that it survives redirects such as sign-in."""

    def process_request(self, request: HttpRequest) -> None:
        super().process_request(request)
        if language := get_query_language(request):
            translation.activate(language)
            request.LANGUAGE_CODE = language

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        # Set-Cookie would make a public response uncacheable. Its links carry `?lang=` instead.
        if (language := get_query_language(request)) and "public" not in response.get("Cache-Control", ""):
            set_language_cookie(response, language)
        return super().process_response(request, response)


@require_safe
def set_language(request: HttpRequest, code: str) -> HttpResponse:
    """Accept GET, unlike Django's view of this name: a public page has no CSRF token for a POST."""
    if code not in dict(settings.LANGUAGES):
        raise Http404
    if request.user.pk:
        save_mail_language(request.user.pk, code)
    next_url = request.GET.get("next", "")
    target = urlsplit(next_url if url_has_allowed_host_and_scheme(next_url, None) else "/")
    query = urlencode({**dict(parse_qsl(target.query)), "lang": code})
    response = HttpResponseRedirect(f"/{target.path.lstrip('/')}?{query}")
    set_language_cookie(response, code)
    return response


def get_query_language(request: HttpRequest) -> str | None:
    language = request.GET.get("lang")
    return language if language in dict(settings.LANGUAGES) else None


def set_language_cookie(response: HttpResponseBase, language: str) -> None:
    response.set_cookie(settings.LANGUAGE_COOKIE_NAME, language, COOKIE_MAX_AGE_SECONDS, samesite="Lax")
