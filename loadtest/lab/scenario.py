"""A scenario, and one run of it: create sales, send the load, inject the fault, count the orders."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from django.conf import settings
from django.core.management import call_command
from django.db.models import Max, Sum
from django.utils.translation import gettext_noop

from inventory.models import Stock
from loadtest.crowd import Crowd
from loadtest.harness.factories import create_open_sale
from loadtest.harness.locust_process import LocustRun
from loadtest.harness.responses import ResponseLog
from loadtest.harness.shop import Shop
from loadtest.harness.violations import find_violations
from loadtest.lab.options import Size
from loadtest.lab.purchase import Plan, Strategy, copy_stock_to_variant
from loadtest.lab.trace import LAB_LANE, Barrier, Event, Trace, index_by_marker
from orders.models import Order
from orders.rehearsal import create_test_passes
from seckill.ops.processes import wait_until

CONNECTION_COUNT = 40
SETTINGS_MODULE = "loadtest.lab.settings"
ONE_PRODUCT_CHART = gettext_noop("One hot product")
EIGHT_PRODUCTS_CHART = gettext_noop("Eight products, with slow work inside the lock")


@dataclass(frozen=True)
class Counts:
    units: int
    sold: int  # Units in stored orders.
    available: int  # Units left according to the stock rows.
    lost: int  # Orders that were confirmed to a buyer and are not stored.
    violations: list[str]  # Audit findings, and mismatches between responses and stored orders.
    orders_per_second: float
    log: ResponseLog
    events: list[Event]
    uses_extra_servers: bool  # Lock or queue servers that stopped with the scenario.
    extra: dict[str, int] = field(default_factory=dict)  # Scenario-specific counts, by caption.

    @property
    def oversold(self) -> int:
        return max(0, self.sold - self.units)

    @property
    def unsold(self) -> int:
        return max(0, self.units - self.sold)

    @property
    def busy_buyer_count(self) -> int:
        """The number of buyers who got HTTP 503 or no response at least once."""
        return len({response.buyer for response in self.log.responses if not response.is_final})

    @property
    def p99_ms(self) -> float:
        return self.log.get_latency_seconds(99) * 1000

    @property
    def is_exact(self) -> bool:
        return self.sold == self.units and not (
            self.available or self.violations or self.log.undecided_buyers
        )


@dataclass(frozen=True)
class Expectation:
    label: str
    is_met: Callable[[Counts], bool]
    safe: bool = False


EXACT = Expectation("exact", lambda counts: counts.is_exact, safe=True)
OVERSELLS = Expectation("oversells", lambda counts: counts.oversold > 0)


class Labels(NamedTuple):
    """The report's terms for a client, for the units on offer and for the units sold."""

    client: str = gettext_noop("Buyer")
    units: str = gettext_noop("units")
    sold: str = gettext_noop("sold")
    unsold: str = gettext_noop("unsold")


class ScenarioRun:
    def __init__(self, name: str, scenario: "Scenario", size: Size, shop: Shop) -> None:
        self.scenario, self.size, self.shop = scenario, size, shop
        count = scenario.product_count
        slugs = [name] if count == 1 else [f"{name}-{number}" for number in range(1, count + 1)]
        self.sales, passes = [], {}
        for index, slug in enumerate(slugs):  # Divide the units and the buyers evenly between the sales.
            sale = create_open_sale(slug, len(range(index, size.units, count)), rehearsal=True)
            passes[slug] = create_test_passes(sale, len(range(index, size.buyers, count)))
            self.sales.append(sale)
        self.trace = Trace(str(self.sales[0].pk))
        self.timeout_seconds = 120 + size.buyers * (size.delay + 0.1)
        urls = shop.wait_for_urls()[: scenario.server_count]
        self.crowd = Crowd(
            urls, passes, CONNECTION_COUNT, retry_for=self.timeout_seconds, workers=size.locust_workers
        )
        self.log, self.violations, self.uses_extra_servers = ResponseLog([]), list[str](), False

    def send_load(self, *lock_urls: str, **crowd_options: Any) -> Counts:
        with self.start_load(*lock_urls, **crowd_options):
            pass
        return self.collect_counts()

    @contextmanager
    def start_load(self, *lock_urls: str, **crowd_options: Any) -> Iterator[LocustRun]:
        """Run the block concurrently with the load, then wait for the last response."""
        self.publish_plan(lock_urls, self.scenario.barriers)
        self.uses_extra_servers = bool(lock_urls)
        with replace(self.crowd, **crowd_options).run_in_background() as run:
            yield run
            self.log = run.wait_for_completion(self.timeout_seconds + 60)
        if self.scenario.strategy:
            for sale in self.sales:
                copy_stock_to_variant(sale)
        self.violations = find_violations(self.sales, self.log)

    def publish_plan(self, lock_urls: Sequence[str] = (), barriers: Sequence[Barrier] = ()) -> None:
        if (strategy := self.scenario.strategy) or barriers:
            path = f"{strategy.__module__}.{strategy.__name__}" if strategy else ""
            urls = [*lock_urls] or [settings.REDIS_URL]
            for sale in self.sales:
                Plan(path, str(self.sales[0].pk), urls, self.size.delay, [*barriers]).publish(sale)

    def wait_for_event(self, marker: str) -> Event:
        wait_until(
            lambda: self.trace.has_occurred(marker), repr(marker), timeout_seconds=self.timeout_seconds
        )
        return index_by_marker(self.trace.read_events())[marker]

    def wait_for_write_attempt(self, holder: Event) -> None:
        """Wait for the write of `holder`'s lane, which a batch may attempt after its buyers got HTTP 503."""
        expected = {(holder.lane, "writes"), (holder.lane, "write is rejected")}
        wait_until(
            lambda: expected & {(event.lane, event.kind) for event in self.trace.read_events()},
            "the stale holder's write",
            timeout_seconds=self.timeout_seconds,
        )

    def record_event(self, kind: str, value: int | None = None, lane: str = LAB_LANE) -> None:
        self.trace.add_event(Event(lane, kind, value))

    def signal_server(self, event: Event, signal_number: signal.Signals) -> None:
        """Send `signal_number` to the web server that recorded `event`."""
        assert event.server
        self.shop.web_servers[event.server - 1].send_signal(signal_number)

    def collect_counts(self) -> Counts:
        orders = Order.objects.filter(sale__in=self.sales)
        totals = orders.aggregate(sold=Sum("quantity", default=0), last=Max("placed_at"))
        numbers = set(orders.values_list("number", flat=True))
        # The measured interval ends when the last order is both stored and confirmed.
        confirmed_at = [response.received_at for response in self.log.responses if response.status == 201]
        seconds = max([*confirmed_at, totals["last"].timestamp()]) - self.log.started_at if numbers else 1
        return Counts(
            units=self.size.units,
            sold=totals["sold"],
            available=sum(stock.available for stock in Stock.objects.filter(sale__in=self.sales)),
            lost=len(self.log.confirmed_orders.keys() - numbers),
            violations=self.violations,
            orders_per_second=len(numbers) / seconds,
            log=self.log,
            events=self.trace.read_events(),
            uses_extra_servers=self.uses_extra_servers,
        )


@dataclass(frozen=True)
class Scenario:
    description: str  # The module's docstring: a title line, then a paragraph.
    strategy: Strategy | None  # None selects the shop's own checkout.
    expectation: Expectation
    # A scenario's own `execute` also starts servers and injects faults.
    execute: Callable[[ScenarioRun], Counts] = ScenarioRun.send_load
    barriers: Sequence[Barrier] = ()
    highlighted_events: Sequence[str] = ()  # Markers or event kinds that the timeline shows as the fault.
    baseline: str = ""  # The report highlights the strategy's lines that this scenario's strategy lacks.
    chart: str = ""  # The title of the chart that compares its throughput.
    labels: Labels = field(default_factory=Labels)
    product_count: int = 1
    server_count: int = 2
    min_units: int = 1
    min_delay_seconds: float = 0
    needs_postgresql: bool = False

    def adjust_size(self, size: Size) -> Size:
        units = max(size.units, self.min_units)
        buyers = max(size.buyers, units + 2)  # Some barriers need two more buyers than there are units.
        return replace(size, units=units, buyers=buyers, delay=max(size.delay, self.min_delay_seconds))


@contextmanager
def run_lab_shop(**variables: str) -> Iterator[Shop]:
    """Start two single-process web servers on this process's database and Redis, which must be temporary."""
    with Shop() as shop:
        shop.environment.update(variables, DJANGO_SETTINGS_MODULE=SETTINGS_MODULE)
        for number in ("1", "2"):
            shop.add_web_server(
                application="loadtest.lab.asgi:application",
                stop_signal=signal.SIGKILL,
                SECKILL_LAB_SERVER=number,
            )
        call_command("migrate", verbosity=0, skip_checks=True)  # Overlaps with the servers' start-up.
        yield shop
