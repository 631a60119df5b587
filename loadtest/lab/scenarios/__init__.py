"""The scenarios in teaching order. Each name is a module in this package that defines `scenario`."""

from importlib import import_module

from loadtest.lab.scenario import Scenario

SCENARIO_NAMES = (
    "no-lock",
    "process-lock",
    "process-lock-two-servers",
    "no-expiry",
    "short-lease",
    "blind-release",
    "check-then-delete",
    "redis-lock",
    "watchdog",
    "paused-holder",
    "fenced",
    "failover",
    "first-node-redlock",
    "redlock",
    "no-order-lock",
    "order-lock",
    "lock-inside-transaction",
    "global-lock",
    "product-lock",
    "row-lock",
    "conditional-update",
    "lua-queue",
    "lua-queue-failover",
    "zookeeper",
    "consul",
    "transfer-unordered",
    "transfer-ordered",
    "checkout",
    "checkout-paused-holder",
    "checkout-failover",
    "bots",
)


def get_module_name(name: str) -> str:
    return f"{__name__}.{name.replace('-', '_')}"


SCENARIOS: dict[str, Scenario] = {
    name: import_module(get_module_name(name)).scenario for name in SCENARIO_NAMES
}
