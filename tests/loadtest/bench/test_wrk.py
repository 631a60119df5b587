import os
from dataclasses import replace

import pytest

from loadtest.bench.buying import build_purchases
from loadtest.bench.figure import BenchmarkError
from loadtest.bench.wrk import Load
from loadtest.harness.servers import run_web_server
from orders.models import Order

pytestmark = pytest.mark.full


def test_unexpected_rejections_raise_benchmark_error(make_sale, make_buyer):
    buyers = [make_buyer().pk for _ in range(1000)]
    large_sale, small_sale = make_sale(units=10**6, limit_per_buyer=10_000), make_sale(units=1)
    with run_web_server(os.environ) as web:
        load = Load(
            web,
            build_purchases([large_sale], buyers),
            connections=1,
            expected_status=201,
            count_rows=Order.objects.count,
        )
        assert load.measure_during(lambda: None).rate > 0

        with pytest.raises(BenchmarkError, match=r"Expected only 201, but got \{409"):
            replace(
                load, requests=build_purchases([small_sale], buyers), count_rows=small_sale.orders.count
            ).measure_during(lambda: None)
