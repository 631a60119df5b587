"""Open sales and signed-in buyers, for the lab, the drills and the benchmarks."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.cached_db import SessionStore
from django.contrib.sessions.models import Session
from django.utils import timezone

from inventory.models import Product, Sale
from inventory.sales import VariantValues, create_sales
from loadtest.harness.client import derive_session_key, get_buyer_id
from orders.rehearsal import get_rehearsal_buyers


def create_open_sale(slug: str, units: int | Sequence[VariantValues], **fields: object) -> Sale:
    """Create a product and a sale of it that is open from now for one day."""
    product, now = Product.objects.create(sku=slug, name=slug), timezone.now()
    window = {"opens_at": now, "closes_at": now + timedelta(days=1)}
    sale = Sale(slug=slug, product=product, price=Decimal(29), **window, **fields)
    create_sales([(sale, units)])
    return sale


def create_sessions(sale: Sale, passes: Iterable[str]) -> None:
    """Store a session for the test buyer of each pass in `passes`."""
    shared_data = {  # Test buyers have no password, so they share one session hash.
        auth.BACKEND_SESSION_KEY: settings.AUTHENTICATION_BACKENDS[0],
        auth.HASH_SESSION_KEY: get_rehearsal_buyers(sale)[0].get_session_auth_hash(),
    }
    encode = SessionStore().encode
    Session.objects.bulk_create(
        Session(
            derive_session_key(signed_pass),
            encode({auth.SESSION_KEY: str(get_buyer_id(signed_pass)), **shared_data}),
            sale.closes_at,
        )
        for signed_pass in passes
    )
