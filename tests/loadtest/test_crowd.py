import sys

import httpx
import pytest
from playwright.sync_api import expect

from loadtest.crowd import LOCUSTFILE, Crowd
from loadtest.harness.proxy import run_proxy
from orders.models import Order
from orders.rehearsal import create_test_passes
from seckill.ops.processes import LaunchError, find_free_port, is_listening, run_process, wait_until

pytestmark = pytest.mark.full


def get_stored_orders():
    return Order.objects.values_list("number", "buyer")


@pytest.fixture
def passes(make_sale):
    sale = make_sale(units=10, rehearsal=True)
    return {sale.slug: create_test_passes(sale, 30)}


@pytest.mark.parametrize("workers", [0, 2])
def test_each_buyer_sends_one_request_and_responses_match_stored_orders(web, make_sale, workers):
    sales = [make_sale(units=5, rehearsal=True) for _ in range(2)]
    passes = {sale.slug: create_test_passes(sale, 20) for sale in sales}
    log = Crowd([web.url], passes, at_once=7, workers=workers).run()
    assert log.codes == {"ordered": 10, "sold_out": 30}
    assert len(log.responses_by_buyer) == 40
    assert log.find_mismatches(get_stored_orders()) == []


def test_duplicate_requests_and_dropped_responses_reuse_one_key(web, passes):
    log = Crowd([web.url], passes, double_click=1, drop_reply=1).run()
    assert log.codes == {"dropped": 60, "ordered": 10, "sold_out": 20}
    assert {response.status for response in log.responses if response.number} == {200}
    assert log.find_mismatches(get_stored_orders()) == []


def test_buyers_retry_until_outage_ends(web, passes):
    with run_proxy(web.port) as proxy:
        crowd = Crowd([f"http://127.0.0.1:{proxy.port}"], passes, at_once=5, retry_for=60)
        proxy.refusing = True
        with crowd.run_in_background() as run:
            run.wait_until(lambda log: log.codes["no_reply"] >= 10, "ten lost connections")
            proxy.refusing = False
            log = run.wait_for_completion()
    assert (len(log.confirmed_orders), log.undecided_buyers) == (10, set())
    assert log.find_mismatches(get_stored_orders()) == []


def test_rate_option_spreads_requests_over_time(web, passes):
    log = Crowd([web.url], passes, rate=20).run()
    assert max(response.sent_at for response in log.responses) - log.started_at > 0.5


def test_malformed_passes_file_raises_error_with_its_name(web):
    with pytest.raises(LaunchError, match=r"Cannot use passes\.txt: each line must be"):
        Crowd([web.url], {"sale": ["nonsense"]}).run()


def test_web_ui_runs_two_sales_in_sequence(web, make_sale, tmp_path, browser):
    port = find_free_port()
    command = [sys.executable, "-m", "locust", "-f", LOCUSTFILE, "--web-host", "127.0.0.1", "-P", port]
    page = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False)
    with page, run_process(command, cwd=tmp_path) as locust:
        wait_until(lambda: is_listening(port), "Locust", process=locust)
        for sale in [make_sale(units=3, rehearsal=True) for _ in range(2)]:
            (tmp_path / "passes.txt").write_text("\n".join(create_test_passes(sale, 8)))
            form = {"user_count": 4, "spawn_rate": 100, "host": web.url, "sale": sale.slug}
            assert page.post("/swarm", data=form).json()["success"]
            wait_until(sale.orders.exists, "an order")
            wait_until(lambda: page.get("/stats/requests").json()["state"] == "stopped", "the end")
            assert sale.orders.count() == 3
            assert page.get("/sale-result").json() == {"text": "Sold 3 of 3 units: exact", "oversold": False}
        with browser.new_page() as tab:
            tab.goto(str(page.base_url))
            expect(tab.locator("#sale-result")).to_have_text("Sold 3 of 3 units: exact", timeout=30_000)
