"""The drills by name."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from loadtest.drills import faults, overload
from loadtest.drills.context import DrillContext
from loadtest.drills.deployment import Topology
from loadtest.drills.soak import SOAK_SECONDS, run_soak

Fault = Callable[[DrillContext], Iterator[None]]


@dataclass(frozen=True)
class Drill:
    faults: Sequence[Fault]
    topology: Topology = Topology.PLAIN
    max_seconds: int = 180  # The stock and the buyers last this long at BUYERS_PER_SECOND.


BASIC_DRILLS = {
    "holder-killed": Drill([faults.kill_holder]),
    "holder-stopped": Drill([faults.suspend_holder]),
    "transaction-stopped": Drill([faults.suspend_transaction]),
    "rolling-restart": Drill([faults.restart_web_servers]),
    "redis-restarted": Drill([faults.restart_redis]),
    "redis-flushed": Drill([faults.flush_redis]),
    "redis-silent": Drill([faults.suspend_redis]),
    "sentinel-failover": Drill([faults.kill_sentinel_master], Topology.SENTINEL),
    "redlock-minority": Drill([faults.disable_redlock_minority], Topology.REDLOCK),
    "postgresql-restarted": Drill([faults.restart_postgresql]),
    "commit-reply-lost": Drill([faults.drop_commit_replies], Topology.PROXIED),
    "celery-killed": Drill([faults.kill_celery]),
    "everything-killed": Drill([faults.kill_all_services]),
    "overload": Drill([overload.flood_api, overload.flood_form]),
}
DEFAULT_DRILL_NAMES = [*BASIC_DRILLS, "mix"]
DRILL_NAMES = [*DEFAULT_DRILL_NAMES, "soak"]
WEB_AND_DATABASE_DRILLS = ["holder-killed", "holder-stopped", "transaction-stopped", "postgresql-restarted"]


def get_drill(name: str, seed: int) -> Drill:
    if name == "soak":
        return Drill([run_soak], max_seconds=SOAK_SECONDS + 120)
    return build_mixed_drill(random.Random(seed)) if name == "mix" else BASIC_DRILLS[name]


def build_mixed_drill(rng: random.Random) -> Drill:
    """Combine three random drills in one sale. The first one chosen determines the topology."""
    first = rng.choice(list(BASIC_DRILLS.values()))
    compatible = [drill for drill in BASIC_DRILLS.values() if drill.topology is Topology.PLAIN]
    if first.topology in (Topology.SENTINEL, Topology.REDLOCK):
        compatible = [BASIC_DRILLS[name] for name in WEB_AND_DATABASE_DRILLS]
    drills = [first, *rng.sample([drill for drill in compatible if drill is not first], 2)]
    rng.shuffle(drills)
    return Drill([fault for drill in drills for fault in drill.faults], first.topology)
