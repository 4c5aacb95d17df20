"""Each record that release 0.2 stored is decoded with every value, and encoded under the same keys."""

import json
from pathlib import Path

import pytest

from plugins.module_utils._cycle.resuming import load_history
from plugins.module_utils._cycle.stages import Stage, get_progress
from plugins.module_utils._state import records

SAMPLES = json.loads((Path(__file__).parents[1] / "integration/states_of_0.2.json").read_text())
DRAIN, CYCLES = SAMPLES["drain"], SAMPLES["cycles"]
NODES = [node for sample in (DRAIN, *CYCLES.values()) for node in sample["nodes"].values()]
LEASES = [{"metadata": {"annotations": {records.RECORD_ANNOTATION: cycle["lease"]}}} for cycle in CYCLES.values()]


def get_stored_values(obj):
    values = json.loads(obj["metadata"]["annotations"][records.RECORD_ANNOTATION])
    assert values.pop("version") == 2
    return values


@pytest.mark.parametrize(
    ("record_class", "obj"),
    [
        *((records.NodeRecord, node) for node in NODES),
        *((records.RestartRecord, deployment) for deployment in DRAIN["deployments"].values()),
        (records.HandoffRecord, DRAIN["detached_pod"]),
        *((records.LeaseRecord, lease) for lease in LEASES),
    ],
)
def test_a_record_keeps_every_value(record_class, obj):
    encoded = json.loads(records.encode_record(records.decode_record(record_class, obj)))
    expected = get_stored_values(obj)
    assert {key: encoded[key] for key in expected} == expected


def test_progress_keeps_every_value_at_every_stage():
    nodes = [node for node in NODES if get_stored_values(node)["progress"]]
    assert {get_progress(node).stage for node in nodes} == set(Stage) - {Stage.WAITING}
    for node in nodes:
        assert get_progress(node).to_record() == get_stored_values(node)["progress"]


@pytest.mark.parametrize("lease", LEASES)
def test_a_cycle_keeps_every_value(lease):
    assert load_history(lease, {}).record.cycles == get_stored_values(lease)["cycles"]


def test_an_unknown_key_is_ignored():
    values = get_stored_values(DRAIN["detached_pod"])
    record = records.deserialize(records.HandoffRecord, {**values, "added_by_a_later_release": 1})
    assert records.serialize(record) == values
