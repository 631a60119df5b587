from datetime import timedelta

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.utils import timezone

from inventory.models import Product
from orders.lifecycle import cancel_pending_order
from orders.payments.staff import record_payment

pytestmark = pytest.mark.full
HAS_HORIZONTAL_OVERFLOW = "document.documentElement.scrollWidth > innerWidth"


def find_violations(page):
    violations = Axe().run(page).response["violations"]
    return [(rule["id"], node["html"]) for rule in violations for node in rule["nodes"]]


@pytest.mark.parametrize(
    ("locale", "scheme", "width"), [("en", "light", 320), ("zh-CN", "dark", 1280)], ids=["phone", "desktop"]
)
def test_pages_have_no_axe_violation_or_horizontal_overflow(
    open_page, make_sale, make_order, make_buyer, locale, scheme, width
):
    product = Product.objects.create(sku="long", name="Kettle" * 30, usual_price=9_999_999_999)
    buyer, sale, sold_out = make_buyer(), make_sale(product=product, limit_per_buyer=3), make_sale(1)
    upcoming = make_sale(opens_at=timezone.now() + timedelta(minutes=30))
    pending, paid, cancelled = (make_order(order_sale, buyer) for order_sale in (sale, sold_out, sale))
    record_payment(paid, "cash")
    cancel_pending_order(cancelled)
    object_paths = [
        instance.get_absolute_url() for instance in (sale, upcoming, sold_out, pending, paid, cancelled)
    ]
    account_paths = [f"/accounts/{name}/" for name in ("email", "password/change", "logout")]
    paths_by_user = {
        None: ["/", "/accounts/login/", "/accounts/signup/", "/accounts/password/reset/", "/missing/"],
        buyer: [
            *object_paths,
            *account_paths,
            "/orders/",
            f"{object_paths[0]}buy/",
            f"{object_paths[3]}cancel/",
        ],
    }
    for user, paths in paths_by_user.items():
        page = open_page(user, locale=locale, color_scheme=scheme, viewport={"width": width, "height": 700})
        for path in paths:
            page.goto(path)
            assert (find_violations(page), page.evaluate(HAS_HORIZONTAL_OVERFLOW)) == ([], False), path
    page.evaluate("document.querySelector('img').removeAttribute('alt')")
    assert find_violations(page)
