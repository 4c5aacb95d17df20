"""The checks between a node's stages."""

import json

import pytest

from plugins.module_utils._clock import format_timestamp
from plugins.module_utils._cycle import guards, resuming
from plugins.module_utils._cycle.stages import TRANSITIONS, Baseline, Guard, Progress, Stage, advance_stage, start_over
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.policy import Policy
from plugins.module_utils._state.records import encode_record
from tests.unit.plan_samples import (
    DRAINED_NODE,
    build_node,
    build_object,
    build_owner_references,
    build_pod,
    build_snapshot,
    build_workload,
    make_unready,
)

NOW = 1_800_000_000
MIRROR = {"kubernetes.io/config.mirror": "x"}
REBOOTING = Progress(Stage.REBOOTING, boot_id="old", containers=["old"], baseline=Baseline(static_pods=["shop/etcd"]))


def build_booted_node(boot_id):
    machine = build_node(DRAINED_NODE)
    machine["status"]["nodeInfo"] = {"bootID": boot_id}
    return machine


def build_etcd_pod(container="new", started=NOW - 60):
    static = build_pod("etcd", DRAINED_NODE, annotations=MIRROR)
    state = {"running": {"startedAt": format_timestamp(started)}}
    static["status"]["containerStatuses"] = [{"containerID": f"containerd://{container}", "state": state}]
    return static


@pytest.mark.parametrize(
    ("boot_id", "pods", "expected_text"),
    [
        ("old", [build_etcd_pod("old")], "a new boot ID"),
        ("new", [build_etcd_pod("old")], "the static pod shop/etcd"),
        ("new", [make_unready(build_etcd_pod())], "the static pod shop/etcd"),
        ("new", [build_etcd_pod(started=NOW - 1)], "the static pod shop/etcd"),
        ("new", [], "the static pod shop/etcd"),
        ("new", [build_etcd_pod()], ""),
    ],
)
def test_rebooted_node_is_ready_once_new_containers_are_stable(boot_id, pods, expected_text):
    error = guards.check_node_ready(build_booted_node(boot_id), REBOOTING, pods, [], None, NOW)
    assert expected_text in error and bool(error) == bool(expected_text)


@pytest.mark.parametrize(("heartbeat", "check_node_ready"), [(NOW - 5, False), (NOW + 1, False), (NOW + 5, True)])
def test_node_needs_a_new_heartbeat_after_tasks(heartbeat, check_node_ready):
    patched = Progress(Stage.PATCHED, at=format_timestamp(NOW), boot_id="old", baseline=Baseline())
    assert (
        guards.check_node_ready(build_booted_node("old"), patched, [], [], heartbeat, NOW + 6) == ""
    ) is check_node_ready


def test_only_the_daemon_sets_that_were_healthy_are_waited_for():
    healthy, unhealthy = build_workload("good", kind="DaemonSet"), build_workload("bad", kind="DaemonSet")
    snapshot = build_snapshot([*healthy, unhealthy[0], make_unready(unhealthy[1])])
    baseline = guards.build_baseline(snapshot, plan_drain(snapshot, Policy(), [[DRAINED_NODE]]))
    progress = Progress(Stage.REBOOTING, boot_id="old", baseline=baseline)
    error = guards.check_node_ready(build_booted_node("new"), progress, [], [healthy[0], unhealthy[0]], None, NOW)
    assert error == f"the DaemonSet shop/good to be Ready on {DRAINED_NODE}"


def test_displaced_workload_has_recovered_at_its_old_count_its_new_scale_or_its_deletion():
    controller, *pods = build_workload("db", DRAINED_NODE, "node-2", "node-3", kind="StatefulSet")
    step = build_pod(
        "step",
        DRAINED_NODE,
        {"restartPolicy": "Never"},
        ownerReferences=build_owner_references(build_object("Runner", "ci", {})),
    )
    snapshot = build_snapshot([controller, *pods, step])
    before = guards.collect_displaced_workloads(
        [guards.build_baseline(snapshot, plan_drain(snapshot, Policy(), [[DRAINED_NODE]]))]
    )
    scaled_down = {**controller, "spec": {**controller["spec"], "replicas": 2}}
    assert guards.check_recovery(build_snapshot([controller, *pods[1:]]), before).startswith("shop/db to have")
    for objects in ([controller, *pods], [scaled_down, *pods[1:]], []):
        assert guards.check_recovery(build_snapshot(objects), before) == ""


def test_custom_resource_recovers_at_its_scale_or_at_that_of_its_replica_sets():
    replica_set, *pods = build_workload("web", DRAINED_NODE, "node-2", "node-3", kind="ReplicaSet")
    replica_set["metadata"]["ownerReferences"] = build_owner_references(build_object("Rollout", "web", {}))
    snapshot = build_snapshot([replica_set, *pods])
    before = guards.collect_displaced_workloads(
        [guards.build_baseline(snapshot, plan_drain(snapshot, Policy(), [[DRAINED_NODE]]))]
    )
    [rollout], one_short = before, build_snapshot([replica_set, *pods[1:]])
    scaled_down = {**replica_set, "spec": {**replica_set["spec"], "replicas": 2}}
    assert rollout.kind == "Rollout"
    assert guards.check_recovery(one_short, before).startswith("shop/web to have")
    assert guards.check_recovery(one_short, before, {rollout: 2}) == ""
    assert guards.check_recovery(build_snapshot([scaled_down, *pods[1:]]), before) == ""
    assert guards.check_recovery(build_snapshot([scaled_down, *pods[1:]]), before, {rollout: 3}) != ""


def test_starting_over_drops_the_ready_counts_and_keeps_what_must_run_on_the_node():
    baseline = Baseline([{"uid": "a", "ready": 4}], ["agent"], ["kube-system/etcd"])
    expected = Progress(Stage.DRAINING, baseline=Baseline([], ["agent"], ["kube-system/etcd"]))
    assert start_over(Progress(Stage.RESTORED, baseline=baseline)) == expected


@pytest.mark.parametrize("before", Stage)
@pytest.mark.parametrize("after", Stage)
def test_stage_transitions_follow_the_table_and_require_their_guard(before, after):
    for guard in (None, *Guard):
        if (before, after) in TRANSITIONS and TRANSITIONS[before, after] is guard:
            assert advance_stage(Progress(before), after, guard).stage is after
        else:
            with pytest.raises(RuntimeError):
                advance_stage(Progress(before), after, guard)


def test_records_stay_within_an_objects_256_kib_of_annotations_at_5000_nodes():
    names = [f"ip-10-0-{number}-1.eu-west-1.compute.internal" for number in range(5000)]
    history = resuming.History([], {}, names)
    registered = resuming.register_run(
        history, resuming.plan_resume(history, names, ["job"], NOW, 1), names, "run.1", "now"
    )
    long_names = {"uid": "u" * 36, "kind": "StatefulSet", "namespace": "n" * 63, "name": "w" * 253}
    baseline = Baseline([{**long_names, "is_built_in": True, "ready": 1000}] * 250, ["u" * 36] * 50)
    assert len(encode_record(registered.record)) < 64 * 1024
    assert len(json.dumps(Progress(Stage.DRAINING, baseline=baseline).to_record())) < 128 * 1024


@pytest.mark.parametrize(
    ("heartbeat_times", "now", "expected"),
    [({100}, 101, 100), ({100, 110}, 110, 110), ({100, 104}, 105, 100), ({100, 160}, 161, 100), ({100, 160}, 165, 160)],
)
def test_first_heartbeat_of_a_restarted_kubelet_counts_only_after_a_delay(heartbeat_times, now, expected):
    assert guards.select_conclusive_heartbeat(heartbeat_times, now) == expected
