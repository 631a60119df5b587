"""Order search. Each kind of term has its own index and query, because one query with OR scans the table.

The migration `search_indexes` creates the indexes on auth_user and orders_delivery, which a purchase
does not write.
"""

import re
import time
import unicodedata
from contextlib import nullcontext
from typing import Any

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import F

from orders.models import Order, Payment
from orders.support.buyers import find_address_owners

MAX_MATCHES = 200  # For each kind of term.
MAX_TERM_LENGTH = 255
RECENT_ROW_COUNT = 5_000
PHONE_KEY_LENGTH = 6  # The index holds this many final digits.
MERGE_PAGE_COUNT = 200
MERGE_INTERVAL_SECONDS = 0.05

NUMBER_PREFIX = re.compile(r"[0-9a-f]{6,32}")
EMAIL_PART = re.compile(r"\S{3,}")
PHONE = re.compile(r"[\W\d]+(e?xt?[\W\d]+)?")
# These scripts have no spaces between words, so each character is indexed as a word.
CJK_CHARACTER = re.compile("[\u3040-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]")

# In each list, the first query that fills the limit is the last to run. For a frequent term such as
# "gmail", an index returns much of the table, whereas the newest rows alone fill the limit.
SELECT_RECENT_BUYERS = """
    SELECT buyer_id FROM (SELECT buyer_id FROM orders_order ORDER BY id DESC LIMIT %(recent)s) AS recent
    WHERE {position}((SELECT lower(email) FROM auth_user WHERE id = buyer_id), %(term)s) > 0 LIMIT %(limit)s
"""
# On PostgreSQL, MATERIALIZED keeps the planner from scanning the primary key for the ORDER BY.
SELECT_BUYERS_BY_EMAIL = {
    "sqlite": [
        SELECT_RECENT_BUYERS.format(position="instr"),
        """SELECT search_email.rowid FROM search_email(%(match)s)
        WHERE (SELECT 1 FROM orders_order WHERE buyer_id = search_email.rowid)
            AND instr((SELECT lower(email) FROM auth_user WHERE id = search_email.rowid), %(term)s)
        ORDER BY search_email.rowid DESC LIMIT %(limit)s""",
    ],
    "postgresql": [
        SELECT_RECENT_BUYERS.format(position="strpos"),
        """WITH account AS MATERIALIZED (
            SELECT id FROM auth_user WHERE email <> '' AND search_trigrams(email) @> search_trigrams(%(term)s)
                AND strpos(lower(email), %(term)s) > 0
        ) SELECT id FROM account WHERE EXISTS (SELECT 1 FROM orders_order WHERE buyer_id = account.id)
        ORDER BY id DESC LIMIT %(limit)s""",
    ],
}
SELECT_ORDERS_BY_NAME = {
    "sqlite": ["SELECT rowid FROM search_delivery(%(match)s) ORDER BY rowid DESC LIMIT %(limit)s"],
    "postgresql": [
        """WITH delivery AS MATERIALIZED (
            SELECT order_id FROM orders_delivery WHERE search_words(name) @@ search_prefixes(%(term)s)
        ) SELECT order_id FROM delivery ORDER BY order_id DESC LIMIT %(limit)s"""
    ],
}
SELECT_PHONES = {
    "sqlite": [
        """SELECT order_id, phone FROM search_delivery(%(key)s) CROSS JOIN orders_delivery
        ON order_id = search_delivery.rowid ORDER BY search_delivery.rowid DESC LIMIT %(limit)s"""
    ],
    "postgresql": [
        """SELECT order_id, phone FROM orders_delivery WHERE search_phone_key(phone) = %(key)s
        ORDER BY order_id DESC LIMIT %(limit)s"""
    ],
}


def search_order_ids(term: str) -> set[int]:
    """Return the orders that `term` matches: at most the newest MAX_MATCHES for each kind of term."""
    if not 0 < len(term := term.strip()) <= MAX_TERM_LENGTH:
        return set()
    order_ids = set(Payment.objects.filter(reference=term).values_list("order", flat=True)[:MAX_MATCHES])
    buyer_ids = list(User.objects.filter(username=term).values_list("pk", flat=True))
    term = unicodedata.normalize("NFKC", term).lower()  # Chinese input methods type full-width digits.
    if prefix := NUMBER_PREFIX.fullmatch(re.sub(r"\W", "", term)):
        numbers = Order.objects.filter(number__range=(prefix[0], prefix[0].ljust(32, "f")))
        order_ids.update(numbers.values_list("pk", flat=True)[:MAX_MATCHES])
    # An account's whole address must not also match joann@example.com for ann@example.com.
    buyer_ids += [buyer.pk for buyer in find_address_owners(term)] or search_emails(term)
    # "+ 0" keeps the planner from scanning the primary key for the ORDER BY.
    buyer_orders = Order.objects.filter(buyer__in=buyer_ids).order_by((F("pk") + 0).desc())
    order_ids.update(buyer_orders.values_list("pk", flat=True)[:MAX_MATCHES])
    return order_ids.union(search_phones(term) if PHONE.fullmatch(term) else search_names(term))


def search_emails(term: str) -> list[int]:
    """Return the ids of the buyers with an order whose primary address contains `term`."""
    if not EMAIL_PART.fullmatch(term):
        return []
    trigrams = {term[index : index + 3].replace('"', '""') for index in range(len(term) - 2)}
    match = " ".join(f'"{trigram}"' for trigram in trigrams)
    return [pk for (pk,) in fetch_matches(SELECT_BUYERS_BY_EMAIL, term=term, match=match)]


def search_names(term: str) -> list[int]:
    """Return the ids of the orders in whose recipient each word of `term` starts a word."""
    words = re.findall(r"[^\W_]+", CJK_CHARACTER.sub(r" \g<0> ", term))
    if not words or "@" in term:
        return []
    match = " ".join(f'"{word}"*' for word in words)
    return [pk for (pk,) in fetch_matches(SELECT_ORDERS_BY_NAME, term=term, match=match)]


def search_phones(term: str) -> list[int]:
    """Return the ids of the orders whose phone equals `term`, if either may lack its leading codes."""
    if len(digits := extract_phone_digits(term)) < PHONE_KEY_LENGTH:
        return []
    return [
        order_id
        for order_id, phone in fetch_matches(SELECT_PHONES, key=digits[-PHONE_KEY_LENGTH:])
        # Leading zeros are a trunk or international prefix: 020 7946 0958 is +44 20 7946 0958.
        if (stored := extract_phone_digits(phone)).endswith(digits.lstrip("0"))
        or digits.endswith(stored.lstrip("0"))
    ]


def extract_phone_digits(phone: str) -> str:
    """Drop the punctuation, the optional trunk prefix "(0)" and any extension."""
    return re.sub(r"[xX#,;].*|\(0\)|[^0-9]", "", unicodedata.normalize("NFKC", phone))


def fetch_matches(queries: dict[str, list[str]], **parameters: Any) -> list[tuple[Any, ...]]:
    """Return the rows of the first query that fills the limit, or else those of the last."""
    parameters |= {"limit": MAX_MATCHES, "recent": RECENT_ROW_COUNT}
    is_postgresql = connection.vendor == "postgresql"
    # On SQLite, atomic() would take the write lock.
    with transaction.atomic() if is_postgresql else nullcontext(), connection.cursor() as cursor:
        if is_postgresql:
            # A sequential scan calls the indexed function for each row, and JIT compilation is slow.
            cursor.execute("SET LOCAL enable_seqscan = off; SET LOCAL jit = off")
        for query in queries[connection.vendor]:
            if len(rows := list(cursor.execute(query, parameters))) == MAX_MATCHES:
                break
        return rows


def purge_deleted_terms() -> None:
    """Merge SQLite's FTS5 segments, which otherwise keep the terms of deleted rows, in backups too."""
    if connection.vendor != "sqlite":
        return
    with connection.cursor() as cursor:
        for table in "search_email", "search_delivery":
            page_count = -MERGE_PAGE_COUNT  # A negative count starts a merge of all segments.
            while True:
                change_count = connection.connection.total_changes
                cursor.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('merge', %s)", [page_count])
                if connection.connection.total_changes - change_count < 2:  # FTS5's signal for "no work".
                    break
                page_count = MERGE_PAGE_COUNT
                time.sleep(
                    MERGE_INTERVAL_SECONDS
                )  # Each step holds the write lock; purchases run in between.
