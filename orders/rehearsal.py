"""Rehearsal sales: a disposable copy of a sale, its test buyers, and deleting both."""

import secrets
from collections.abc import Iterator
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.models import Product, Sale
from inventory.sales import VariantValues, create_sales, edit_sale
from inventory.stock import acquire_product_lock
from orders.admission.passes import issue_passes
from orders.models import Order, Payment

COPY_SKU_PREFIX = "rehearsal:"
DELETE_BATCH_SIZE = 900

INSERT_BUYERS = """
    INSERT INTO auth_user
        (username, password, email, first_name, last_name, is_active, is_staff, is_superuser, date_joined)
    WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < %s)
    SELECT %s || n, '!', '', '', '', TRUE, FALSE, FALSE, %s FROM counter
    RETURNING id
"""


def get_username_prefix(sale: Sale) -> str:
    return f"rehearsal:{sale.pk}:"  # No form accepts a colon in a user name.


def get_rehearsal_buyers(sale: Sale) -> QuerySet[User]:
    return User.objects.filter(username__startswith=get_username_prefix(sale))


def create_test_passes(sale: Sale, buyers: int) -> list[str]:
    """Create `buyers` accounts that cannot sign in, and return a pass for each."""
    if not sale.rehearsal:
        raise ValidationError(f"{sale} is not a rehearsal sale. Test buyers would take real units.")
    prefix = f"{get_username_prefix(sale)}{secrets.token_hex(4)}-"
    with connection.cursor() as cursor:
        cursor.execute(
            INSERT_BUYERS, [buyers, prefix, connection.ops.adapt_datetimefield_value(timezone.now())]
        )
        return issue_passes(sale.pk, [buyer_id for (buyer_id,) in cursor.fetchall()])


@transaction.atomic
def copy_for_rehearsal(sale: Sale, *, units: int, by: str = "") -> Sale:
    """Create an open copy of `sale` with its own product, so that it never takes the real sale's lock."""
    suffix, now = secrets.token_hex(4), timezone.now()
    copy, product = Sale.objects.get(pk=sale.pk), Product.objects.get(pk=sale.product_id)
    product.pk, product.sku = None, COPY_SKU_PREFIX + suffix
    product.save()
    copy.product, copy.slug = product, f"{sale.slug[:45]}-rehearsal-{suffix}"
    copy.opens_at, copy.closes_at = now - timedelta(minutes=1), now + timedelta(hours=1)
    copy.published, copy.rehearsal, copy.pay_within_seconds = True, True, 3600
    create_sales([(copy, scale_variants(sale, units) or units)], by=by)
    return copy


def scale_variants(sale: Sale, units: int) -> list[VariantValues]:
    """Return the named variants of `sale`, with `units` divided in proportion to their own."""
    variants = list(sale.variants.exclude(name=""))
    has_units = any(variant.units for variant in variants)
    weights = list(accumulate((variant.units if has_units else 1 for variant in variants), initial=0))
    # Rounding the cumulative shares makes the parts add up to `units` exactly.
    return [
        VariantValues(variant.name, variant.sku, units * end // weights[-1] - units * start // weights[-1])
        for variant, (start, end) in zip(variants, pairwise(weights), strict=True)
    ]


def delete_rehearsal(sale: Sale) -> None:
    """Delete `sale` with its orders, payments and test buyers. Call it outside any transaction.

    Each batch is a short transaction, so other sales are not blocked. An interrupted call can be repeated.
    """
    with acquire_product_lock(sale.product_id):
        if not Sale.objects.filter(pk=sale.pk, rehearsal=True).exists():
            raise ValidationError(_("%s is not a rehearsal sale. Its orders are real.") % sale)
        edit_sale(sale, {"published": False})  # The checkout rejects orders for an unpublished sale.
    for orders in iterate_id_batches(sale.orders.all()):
        with acquire_product_lock(sale.product_id):  # Excludes the expiry task, which updates these rows.
            Payment.objects.filter(order__in=orders).delete()
            Order.objects.filter(pk__in=orders).only("pk").delete()
    for buyers in iterate_id_batches(get_rehearsal_buyers(sale)):
        User.objects.filter(pk__in=buyers).only("pk").delete()
    with acquire_product_lock(sale.product_id), transaction.atomic():
        Sale.objects.filter(pk=sale.pk).delete()
        Product.objects.filter(pk=sale.product_id, sku__startswith=COPY_SKU_PREFIX, sales=None).delete()


def iterate_id_batches(rows: QuerySet[Any]) -> Iterator[list[int]]:
    row_ids = list(rows.values_list("pk", flat=True))
    return (row_ids[start : start + DELETE_BATCH_SIZE] for start in range(0, len(row_ids), DELETE_BATCH_SIZE))
