"""Settings, all from the environment. docs/reference.md lists the variables."""

import re
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from zoneinfo import ZoneInfo

import environ
from babel.numbers import is_currency
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import SimpleLazyObject
from platformdirs import user_data_path

from seckill.accounts.settings import *  # noqa: F403
from seckill.data_directory import PrivateSqliteConnection, get_redis_socket_path, load_or_create_secret
from seckill.environment import read_list, read_networks, read_url

env = environ.Env()
PACKAGE_DIR = Path(__file__).parent
DATA_DIR = Path(env.str("SECKILL_DATA_DIR", "") or user_data_path("seckill")).expanduser().resolve()

# The site

SECKILL_SITE_URL = read_url("SECKILL_SITE_URL", str).rstrip("/")
SECKILL_PRODUCTION = bool(SECKILL_SITE_URL)
SECKILL_DEMO = env.bool("SECKILL_DEMO", False)
SECKILL_TRUSTED_PROXIES = read_networks("SECKILL_TRUSTED_PROXIES")
# For links that leave the site. `seckill up` sets SECKILL_LOCAL_URL for its child processes.
SECKILL_BASE_URL = SECKILL_SITE_URL or env.str("SECKILL_LOCAL_URL", "http://127.0.0.1:8000")
SECRET_KEY = env.str("SECKILL_SECRET_KEY", "")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]

if SECKILL_PRODUCTION:
    site = read_url("SECKILL_SITE_URL", lambda url: urlsplit(url.rstrip("/")))
    if site.scheme != "https" or not site.hostname or site.path or "@" in SECKILL_SITE_URL:
        raise ImproperlyConfigured("SECKILL_SITE_URL must look like https://shop.example.com")
    if len(SECRET_KEY) < 50 or len(set(SECRET_KEY)) < 10:
        raise ImproperlyConfigured("Production needs a SECKILL_SECRET_KEY of 50 or more random characters")
    if SECKILL_DEMO:
        raise ImproperlyConfigured("Production refuses SECKILL_DEMO: anyone could mark an order as paid")
    ALLOWED_HOSTS.append(site.hostname)
    CSRF_TRUSTED_ORIGINS = [SECKILL_SITE_URL]
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_REDIRECT_EXEMPT = ["^(healthz|readyz|metrics)$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # HSTS for subdomains and preloading affect hosts other than the shop, so both stay disabled.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
elif not SECRET_KEY:
    SECRET_KEY = SimpleLazyObject(lambda: load_or_create_secret(DATA_DIR / "secret-key"))

SECKILL_CURRENCY = env.str("SECKILL_CURRENCY", "USD").upper()
if not is_currency(SECKILL_CURRENCY):
    raise ImproperlyConfigured(f"SECKILL_CURRENCY must be a code such as EUR, not {SECKILL_CURRENCY!r}")

TIME_ZONE = env.str("SECKILL_TIME_ZONE", "UTC")
try:
    ZoneInfo(TIME_ZONE)
except (KeyError, ValueError, OSError):
    raise ImproperlyConfigured(
        f"SECKILL_TIME_ZONE must be a name such as Asia/Shanghai, not {TIME_ZONE!r}"
    ) from None

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [PACKAGE_DIR / "locale"]

# The database

database: dict[str, Any] = read_url("DATABASE_URL", lambda url: env.db_url_config(url) if url else {}) or {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": DATA_DIR / "shop.sqlite3",
}
if database.get("ENGINE") == "django.db.backends.sqlite3":
    database["CONN_MAX_AGE"] = None
    database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",  # DEFERRED fails without waiting if another writer commits first.
        "timeout": 5,
        # secure_delete overwrites freed pages, so that an erased buyer's data does not remain in the file.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; "
        "PRAGMA secure_delete=ON",
    }
    if database["NAME"] == DATA_DIR / "shop.sqlite3":
        database["OPTIONS"]["factory"] = PrivateSqliteConnection
elif database.get("ENGINE") == "django.db.backends.postgresql":
    database["CONN_HEALTH_CHECKS"] = True
    database["OPTIONS"] = {
        "connect_timeout": 3,
        "tcp_user_timeout": 10_000,
        # A process suspended in a transaction holds the stock row no longer than the lock's lease (4 s).
        # 2 * lock_timeout is below that, so its other sessions time out before they can acquire the row.
        "options": "-c lock_timeout=1500ms -c idle_in_transaction_session_timeout=4s",
        **database.get("OPTIONS", {}),
    }
    if env.bool("SECKILL_POOLED", False):  # Set by the web process and the worker, which have many threads.
        database["OPTIONS"]["pool"] = {"min_size": 2, "max_size": 16, "timeout": 3, "reconnect_timeout": 1}
else:
    raise ImproperlyConfigured("DATABASE_URL must start with postgres:// or sqlite://")

DATABASES = {"default": database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Redis: cache, sessions, locks and Celery's broker

PRIVATE_REDIS_SOCKET = None if env.str("REDIS_URL", "") else get_redis_socket_path(DATA_DIR)
REDIS_URL = read_url("REDIS_URL", str) or f"unix://{quote(str(PRIVATE_REDIS_SOCKET))}"
SECKILL_LOCK_URL = read_url("SECKILL_LOCK_URL", str) or REDIS_URL
SECKILL_LOCK_LABELER = "inventory.stock.get_lock_labels"

CACHES = {
    "default": {
        "BACKEND": "seckill.cache.SharedRedisCache",
        "LOCATION": [REDIS_URL],
        "KEY_PREFIX": "cache",
        # If Redis is down, sessions are read from the database, so an outage signs nobody out.
        "OPTIONS": {"CONNECTION_FACTORY": "seckill.cache.SharedConnectionFactory", "IGNORE_EXCEPTIONS": True},
    }
}
CACHES["sessions"] = {**CACHES["default"], "BACKEND": "seckill.cache.SessionCache"}
SESSION_CACHE_ALIAS = "sessions"
SESSION_ENGINE = "django.contrib.sessions.backends.cached_db"

# Django

INSTALLED_APPS = [
    "seckill",
    "seckill.storefront",
    "loadtest",
    "orders",
    "orders.shop",
    "inventory",
    "locks.django",
    "allauth",
    "allauth.account",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "seckill.server.middleware.PrivateByDefault",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "seckill.storefront.language.QueryLocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "seckill.accounts.middleware.AccountSessionMiddleware",
    "seckill.server.middleware.SignedInHint",
    "seckill.server.middleware.Outages",
]
ROOT_URLCONF = "seckill.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL, STATIC_ROOT = "/static/", DATA_DIR / "static"
MEDIA_URL, MEDIA_ROOT = "/media/", DATA_DIR / "media"
WHITENOISE_USE_FINDERS = True
warnings.filterwarnings("ignore", "No directory at")  # Only Nginx needs STATIC_ROOT; `prepare` creates it.
STRIPE_CHECKOUT_DOMAIN = env.str("STRIPE_CHECKOUT_DOMAIN", "").strip() or "checkout.stripe.com"
if not re.fullmatch(r"[a-zA-Z0-9.-]+", STRIPE_CHECKOUT_DOMAIN):
    raise ImproperlyConfigured("STRIPE_CHECKOUT_DOMAIN must be a host name such as pay.example.com")
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "base-uri": ["'none'"],
        "form-action": sorted({"'self'", "https://checkout.stripe.com", f"https://{STRIPE_CHECKOUT_DOMAIN}"}),
        "frame-ancestors": ["'none'"],
        "object-src": ["'none'"],
    }
}

# Accounts (see also seckill/accounts/settings.py) and mail

ACCOUNT_EMAIL_VERIFICATION = "mandatory" if SECKILL_PRODUCTION else "none"

# A mail URL has no fragment, so # is part of the password.
email_settings = read_url(
    "EMAIL_URL", lambda url: env.email_url_config(url.replace("#", "%23")), default="consolemail://"
)
if SECKILL_PRODUCTION and not ("smtp" in email_settings["EMAIL_BACKEND"] and email_settings["EMAIL_HOST"]):
    raise ImproperlyConfigured(
        "Production needs an SMTP server in EMAIL_URL, such as smtp+tls://user:password@mail.example.com:587."
        " Any other backend would write password reset links to the log or to disk, or discard them."
    )
vars().update(email_settings)
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = SERVER_EMAIL = (
    env.str("SECKILL_FROM_EMAIL", "") or f"shop@{urlsplit(SECKILL_BASE_URL).hostname}"
)
ADMINS = [("", address) for address in read_list("SECKILL_ALERT_EMAILS")]
SECKILL_METRICS_TOKEN = env.str("SECKILL_METRICS_TOKEN", "")

# Payments

STRIPE_SECRET_KEY = env.str("STRIPE_SECRET_KEY", "")
STRIPE_WEBHOOK_SECRET = env.str("STRIPE_WEBHOOK_SECRET", "")
STRIPE_API_BASE = read_url("STRIPE_API_BASE", str, default="https://api.stripe.com")
if bool(STRIPE_SECRET_KEY) != bool(STRIPE_WEBHOOK_SECRET):
    raise ImproperlyConfigured("Stripe needs both STRIPE_SECRET_KEY and STRIPE_WEBHOOK_SECRET")

# Logs

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "line": {
            "class": "seckill.logs.Formatter",
            "format": "%(asctime)s %(levelname)-7s %(name)s: %(message)s",
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        **{package: {"level": "INFO"} for package in ("seckill", "orders", "inventory")},
    },
}
