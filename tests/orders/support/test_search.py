import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from orders.models import Delivery
from orders.support import search
from orders.support.search import search_order_ids


@pytest.fixture
def make_delivery(make_sale, make_order):
    sale = make_sale(units=100)

    def create_delivery(name="Nobody", phone=""):
        return Delivery.objects.create(order=make_order(sale), name=name, address="1 Road", phone=phone).pk

    return create_delivery


def assert_matches(order_id, matching_terms, other_terms):
    for term in matching_terms:
        assert search_order_ids(term) == {order_id}, term
    for term in other_terms:
        assert order_id not in search_order_ids(term), term


@pytest.mark.parametrize(
    ("name", "matching_terms", "other_terms"),
    [
        ("Ann Wong", ["Wong", "wong, ann", "ANN", "Won", "A. Wong", "Ｗｏｎｇ"], ["ong", "Bob Wong"]),
        ("王小明", ["王小明", "小明", "王", "王 小明"], ["王芳"]),
        ("Mr王芳(Fang Li)", ["王芳", "Li", "fang 王"], ["小王"]),
        ("José O'Brien-Müller", ["jose", "JOSÉ", "O’Brien", "muller", "Müller"], ["Josef"]),
        ("Иван Петров", ["петров", "Иван"], ["Петрова"]),
        ("김민준", ["민준"], ["김지"]),
    ],
)
def test_search_matches_word_prefixes_of_recipient(make_delivery, name, matching_terms, other_terms):
    make_delivery("Alice Smith")
    assert_matches(make_delivery(name), matching_terms, other_terms)


@pytest.mark.parametrize(
    ("phone", "matching_terms", "other_terms"),
    [
        ("+1 555 0100", ["+1 555 0100", "15550100", "555-0100", "001 (555) 01.00"], ["+2 555 0100", "0100"]),
        ("5550100", ["+1 555 0100", "５５５０１００"], ["655 0100"]),
        ("020 7946 0958", ["+44 20 7946 0958", "+44 (0)20 7946 0958"], ["+44 21 7946 0958"]),
        ("+44 (0)20 7946 0958", ["02079460958"], ["02179460958"]),
        ("１３８ ００１３ ８０００", ["+86 138-0013-8000"], ["13900138000"]),
        ("(212) 555-0100 ext. 12", ["212 555 0100", "2125550100 x12"], ["010012"]),
    ],
)
def test_search_matches_phone_in_any_format(make_delivery, phone, matching_terms, other_terms):
    make_delivery(phone="+1 555 0199")
    assert_matches(make_delivery(phone=phone), matching_terms, other_terms)


def test_search_matches_email_substring_unless_term_is_whole_address(make_sale, make_buyer, make_order):
    sale = make_sale()
    ann, joann = (make_order(sale, make_buyer(email=f"{name}_wong@shoes.test")) for name in ("ann", "joann"))
    assert search_order_ids("N_WON") == search_order_ids("@shoes") == {ann.pk, joann.pk}
    assert_matches(joann.pk, ["oan", "oann_wong@shoes.test"], ["ann_wong@shoes.test", "j_ann", "jo%"])
    assert search_order_ids("Ann_Wong@shoes.test") == {ann.pk}


def test_search_matches_reference_with_any_separator(make_sale, make_order):
    sale = make_sale()
    order, _other = make_order(sale), make_order(sale)
    terms = [order.reference, order.reference.replace("-", " ").lower(), f"#{order.number[:8]}", order.number]
    assert_matches(order.pk, terms, [])


def test_search_treats_query_syntax_as_text(make_delivery):
    make_delivery("Ann Wong", "555 0100")
    for term in (
        '"',
        '"""',
        "*",
        "a OR b",
        "x:* | y",
        "'; --",
        "\\",
        "%%%",
        "___",
        " ",
        "😀😀😀",
        "²",
        "a" * 999,
    ):
        assert search_order_ids(term) == set(), term


def test_indexes_follow_updates_and_deletes(make_delivery):
    """This also fails if a later migration rebuilds a table on SQLite, which drops its triggers."""
    order_id = make_delivery("Ann Wong", "555 0100")
    Delivery.objects.update(name="王芳", phone="555 0199")
    User.objects.update(email="fang@shoes.test")
    assert_matches(order_id, ["王芳", "5550199", "shoes"], ["Wong", "5550100", "example"])
    Delivery.objects.all().delete()
    assert search_order_ids("王芳") == set()


@pytest.mark.parametrize("recent_row_count", [1, 50_000])
def test_frequent_term_returns_newest_matches(make_delivery, make_buyer, monkeypatch, recent_row_count):
    monkeypatch.setattr(search, "MAX_MATCHES", 2)
    monkeypatch.setattr(search, "RECENT_ROW_COUNT", recent_row_count)
    order_ids = [make_delivery("Ann Wong", "555 0100") for _ in range(4)]
    make_buyer()  # An account without an order does not count toward the limit.
    for term in "Wong", "5550100", "example":
        assert search_order_ids(term) == set(order_ids[2:]), term


def test_purchase_writes_no_table_with_a_search_index(make_sale, make_buyer, make_order):
    sale, buyer = make_sale(), make_buyer()
    with CaptureQueriesContext(connection) as queries:
        make_order(sale, buyer)
    writes = " ".join(query["sql"] for query in queries if query["sql"].split()[0] in ("INSERT", "UPDATE"))
    assert "orders_order" in writes
    assert "auth_user" not in writes
    assert "orders_delivery" not in writes


def test_admin_list_uses_search_and_warns_at_limit(client, make_buyer, make_delivery, monkeypatch):
    monkeypatch.setattr("seckill.admin.orders.MAX_MATCHES", 2)
    client.force_login(make_buyer(is_staff=True, is_superuser=True))
    ann, bob = make_delivery("Ann Wong", "+1 555 0100"), make_delivery("Bob Wong")
    for term, expected_ids in ("+1 555 0100", [ann]), ("Wong", [bob, ann]):
        response = client.get("/admin/orders/order/", {"q": term})
        assert [order.pk for order in response.context["cl"].result_list] == expected_ids
        assert ("Many orders match" in response.text) == (len(expected_ids) == 2)
