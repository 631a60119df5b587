"""Times the admin's order search on a temporary shop: `python -m loadtest.bench.search [--postgresql]`."""

import random
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial

import django
from django.core.management import call_command
from django.db import connection
from django.test import Client

from loadtest.harness.environment import use_temporary_environment

ORDER_COUNT = 1_000_000
BATCH_SIZE = 10_000
REPEAT_COUNT = 5
SYLLABLES = [consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"]
CHINESE_SURNAMES = "王李张刘陈杨黄赵吴周徐孙马朱"
DOMAINS = ["gmail.com", "qq.com", "outlook.com", "example.org"]


def generate_person(generator: random.Random) -> tuple[str, str, str]:
    """Return a name, address and phone. 30% of the names are Chinese, and 0.5% of the rest are Wong."""
    given, family = ("".join(generator.choices(SYLLABLES, k=count)) for count in (2, 3))
    family = "wong" if generator.random() < 0.005 else family
    name = f"{given} {family}".title()
    if generator.random() < 0.3:
        characters = (chr(0x4E00 + generator.randrange(500)) for _ in range(2))
        name = generator.choice(CHINESE_SURNAMES) + "".join(characters)
    phone = "+1 {} {}-{}".format(*(generator.randrange(10**power, 10 ** (power + 1)) for power in (2, 2, 3)))
    return name, f"{given}.{family}@{generator.choice(DOMAINS)}", phone


def store_shop() -> None:
    """Store ORDER_COUNT accounts, orders and delivery rows. The older half of the accounts own the orders."""
    from django.contrib.auth.models import User

    from inventory.bulk import insert_rows
    from loadtest.bench.history import store_history
    from loadtest.harness.factories import create_open_sale
    from orders.models import Delivery

    call_command("migrate", verbosity=0)
    generator = random.Random(0)
    people = list(enumerate((generate_person(generator) for _ in range(ORDER_COUNT)), 1))
    batches = [people[start : start + BATCH_SIZE] for start in range(0, ORDER_COUNT, BATCH_SIZE)]
    for batch in batches:
        insert_rows(User, [{"username": f"user{pk}", "email": email} for pk, (_, email, _) in batch])
    store_history(create_open_sale("search", ORDER_COUNT), ORDER_COUNT, range(1, ORDER_COUNT + 1))
    for batch in batches:
        rows = [{"order_id": pk, "name": name, "phone": phone} for pk, (name, _, phone) in batch]
        insert_rows(Delivery, rows, address="12 Juniper Row", city="Springfield", country="US")
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")
    User.objects.create_superuser("owner")


def print_timings() -> None:
    """Print the median time of the search, and of the whole list page, for each term."""
    from django.contrib.auth.models import User

    from orders.models import Delivery
    from orders.support.search import search_order_ids

    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get(username="owner"))
    if client.get("/admin/orders/order/").status_code != 200:
        sys.exit("The order list did not return HTTP 200.")
    latin, chinese = (Delivery.objects.filter(name__regex=pattern).earliest("pk") for pattern in (" ", "^王"))
    email = latin.order.buyer.email
    selective_terms = [latin.order.reference, latin.name, chinese.name, chinese.name[1:], latin.phone, email]
    for term in [*selective_terms, email[2:10], "Wong", "王", "gmail.com", "mail", "aba", "ba", "nobody"]:
        search_ms = measure_median_ms(partial(search_order_ids, term))
        page_ms = measure_median_ms(partial(client.get, "/admin/orders/order/", {"q": term}))
        order_count = len(search_order_ids(term))
        print(f"search {search_ms:4.0f} ms, page {page_ms:4.0f} ms, {order_count:3} orders: {term}")


def measure_median_ms(function: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(function, "gc.enable()", number=1, repeat=REPEAT_COUNT))


if __name__ == "__main__":
    with use_temporary_environment(postgresql="--postgresql" in sys.argv):
        django.setup()
        store_shop()
        print_timings()
