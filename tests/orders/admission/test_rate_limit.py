from collections import Counter

from orders.admission.passes import issue_passes
from orders.models import Order


def test_one_account_over_rate_limit_does_not_affect_others_at_same_address(
    make_sale, make_buyer, router, send_requests
):
    router.purchase_limiter.window_seconds = 3600
    sale, flooder, others = make_sale(52, limit_per_buyer=2), make_buyer(), [make_buyer() for _ in range(50)]
    passes = issue_passes(sale.pk, [buyer.pk for buyer in [flooder] * 200 + others])
    headers = [
        {"Authorization": f"Bearer {token}", "Idempotency-Key": str(key)} for key, token in enumerate(passes)
    ]
    responses = send_requests("POST", sale, "orders", [{"headers": each} for each in headers])
    assert Counter(response.status_code for response in responses[:200]) == {201: 2, 409: 8, 429: 190}
    assert {response.status_code for response in responses[200:]} == {201}
    assert all(each.headers["retry-after"] == "1" for each in responses if each.status_code == 429)
    assert Order.objects.filter(buyer=flooder).count() == 2
