from loadtest.drills import faults
from loadtest.drills.catalogue import BASIC_DRILLS, DEFAULT_DRILL_NAMES, get_drill
from loadtest.drills.deployment import Topology


def test_default_drills_exclude_soak():
    assert len(DEFAULT_DRILL_NAMES) == 15
    assert "soak" not in DEFAULT_DRILL_NAMES


def test_mix_is_deterministic_and_topology_supports_each_fault():
    mixes = [get_drill("mix", seed) for seed in range(200)]
    assert mixes == [get_drill("mix", seed) for seed in range(200)]
    topologies = {fault: drill.topology for drill in BASIC_DRILLS.values() for fault in drill.faults}
    assert {fault for mix in mixes for fault in mix.faults} == topologies.keys()
    for mix in mixes:
        assert sum({*drill.faults} <= {*mix.faults} for drill in BASIC_DRILLS.values()) == 3
        assert {topologies[fault] for fault in mix.faults} <= {Topology.PLAIN, mix.topology}
        assert mix.topology is not Topology.SENTINEL or faults.restart_redis not in mix.faults
