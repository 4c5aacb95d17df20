"""Stored records, and the patches that write and restore a node's record."""

import copy
import json

import pytest

from plugins.module_utils._cycle import resuming, stages
from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._events import summary
from plugins.module_utils._state import node_patches, records
from tests.lab.api import merge_recursively

# As format version 1 stores them. Every later release must still read these.
STORED = {
    '{"version":1,"cordoned":true,"drained":true,"annotations":{"a":null},"labels":{"b":"x"}}': records.NodeRecord(
        True, True, {"a": None}, {"b": "x"}
    ),
    '{"version":1,"uid":"u","generation":4,"node":"n","pod":"p","pod_uid":"v","restarted_at":"t","previous":null}': (
        records.RestartRecord("u", 4, "n", "p", "v", "t", None)
    ),
    '{"version":1,"uid":"u","template_hash":"h","replica_set":"r","replica_set_uid":"v"}': records.HandoffRecord(
        "u", "h", "r", "v"
    ),
    '{"version":1,"fingerprint":"f","started":"t","size":2,"stages":{"n":"done"},"boot_ids":{}}': records.LeaseRecordV1(
        "f", "t", 2, {"n": "done"}
    ),
}


def build_annotated_deployment(text, **metadata):
    return {
        "kind": "Deployment",
        "metadata": {"name": "web", "annotations": {records.RECORD_ANNOTATION: text}, **metadata},
    }


@pytest.mark.parametrize(("text", "record"), STORED.items())
def test_stored_record_is_parsed_completely(text, record):
    assert records.decode_record(type(record), build_annotated_deployment(text)) == record
    assert records.decode_record(type(record), build_annotated_deployment(records.encode_record(record))) == record


@pytest.mark.parametrize("text", ["", "[]", "7", '{"version":1}', '{"version":"x"}', "[" * 100_000])
def test_malformed_record_is_parsed_as_none(text):
    assert records.decode_record(records.RestartRecord, build_annotated_deployment(text)) is None


def test_record_from_a_later_release_is_refused():
    with pytest.raises(MaintenanceError, match="newer"):
        records.decode_record(records.NodeRecord, build_annotated_deployment('{"version":4}'))


@pytest.mark.parametrize(("uid", "generation", "live"), [("u", 4, True), ("u", 5, False), ("copy", 4, False)])
def test_restart_counts_only_for_its_own_object_and_generation(uid, generation, live):
    text = records.encode_record(records.RestartRecord("u", 4, "n", "p", "v", "t", None))
    assert bool(records.get_active_restart(build_annotated_deployment(text, uid=uid, generation=generation))) is live


EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
CYCLE = [
    node_patches.add_soft_taint,
    node_patches.add_drain_taint,
    node_patches.cordon,
    node_patches.mark_drained,
    node_patches.exclude_from_load_balancers(lambda: 1000.0),
    node_patches.set_state(progress={"stage": "patching"}),
]


@pytest.mark.parametrize("steps", range(len(CYCLE) + 1))
@pytest.mark.parametrize("theirs", [{}, {"unschedulable": True}])
@pytest.mark.parametrize("label", [{}, {EXCLUSION: ""}, {EXCLUSION: "false"}])
def test_restore_after_any_step_recreates_the_original_node_state(steps, theirs, label):
    metadata = {"name": "n", "labels": {"zone": "a", **label}, "annotations": {"karpenter.sh/do-not-disrupt": "false"}}
    spec = {"taints": [{"key": "theirs", "effect": "NoExecute"}], **theirs}
    original = {"kind": "Node", "metadata": metadata, "spec": spec, "derived": {"we_set_cordon": not theirs}}
    node = copy.deepcopy(original)
    for build_patch in [*CYCLE[:steps], node_patches.restore]:
        node = merge_recursively(node, build_patch(node) or {})
        assert build_patch(node) is None, "a write that is repeated must change nothing"
    assert node == original


def test_label_that_excludes_nothing_is_replaced():
    node = {"kind": "Node", "metadata": {"name": "n", "labels": {EXCLUSION: "false"}}, "spec": {}, "derived": {}}
    assert node_patches.exclude_from_load_balancers(lambda: 0)(node)["metadata"]["labels"] == {EXCLUSION: "true"}


def test_drain_taint_disables_autoscaler_scale_down_and_karpenter_gets_no_soft_taint():
    metadata = {"name": "n", "labels": {"karpenter.sh/nodepool": "default"}}
    node = {"kind": "Node", "metadata": metadata, "spec": {}, "derived": {}}
    assert node_patches.add_drain_taint(node)["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    assert node_patches.add_soft_taint(node) is None


def test_summary_adds_up_the_time_without_a_ready_pod():
    timeline = [
        (0, "disruption"),
        (1, "evicted"),
        (1, "outage_started"),
        (4, "outage_ended"),
        (5, "outage_started"),
        (7, "pod_gone"),
    ]
    event_fields = {"workload": "shop/db", "kind": "StatefulSet", "node": "n", "pod": "db-0"}
    [row] = summary.summarize_workloads(
        [{"time": f"2026-01-01T00:00:0{second}.000Z", "type": kind, **event_fields} for second, kind in timeline]
    )
    assert (row["seconds"], row["unready_seconds"], row["still_unready"], row["outcome"]) == (6, 5, True, "disrupted")


def test_unknown_keys_are_ignored_at_every_level_of_a_record():
    baseline = {"daemon_sets": ["d"], "added": 1}
    stored = {
        "version": 2,
        "cordoned": True,
        "added": 1,
        "progress": {"stage": "patching", "baseline": baseline, "x": 1},
    }
    node = build_annotated_deployment(json.dumps(stored))
    assert records.decode_record(records.NodeRecord, node).cordoned
    assert stages.get_progress(node) == stages.Progress(
        stages.Stage.PATCHING, baseline=stages.Baseline(daemon_sets=["d"])
    )
    cycle = {"started": "t", "playbook_runs": ["r"], "latest_run": "r.1", "pending": ["p"], "added": 1}
    history = resuming.load_history(build_annotated_deployment(json.dumps({"version": 2, "cycles": [cycle]})), {})
    assert history.cycles == [resuming.Cycle("t", ["r"], "r.1", ["p"])]
