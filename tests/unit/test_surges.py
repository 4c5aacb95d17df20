"""Restarts and handoffs, from scripted snapshots."""

import pytest

from plugins.module_utils._cluster.pod_status import Cause
from plugins.module_utils._drain.methods import handoff
from plugins.module_utils._drain.methods.base import MoveStatus
from plugins.module_utils._drain.methods.restart_patches import build_cleanup_patch
from plugins.module_utils._drain.state import Limits
from plugins.module_utils._kube.errors import Forbidden
from tests.lab.api import merge_recursively
from tests.unit.drain_script import DrainScript, build_ready_status
from tests.unit.plan_samples import DRAINED_NODE, build_pdb, build_requests_spec, build_service, build_workload

PAUSED = {"paused": True}  # So that it is handed off.
EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"


def list_failure_causes(script):
    return [move.failure.cause for move in script.reconciler.list_with_status(MoveStatus.FAILED)]


def start_restart(**options):
    """Return a script whose restart has been written, with the objects as they were before it."""
    objects = build_workload("web")
    script = DrainScript(*objects, build_service("web"), **options)
    assert script.run() == ["patch web"]
    return script, objects


def get_hold_seconds(script):
    return script.objects["Deployment", "web"]["spec"].get("minReadySeconds")


def test_restart_keeps_the_old_pod_until_the_deregistration_delay_elapses():
    script, objects = start_restart()
    assert get_hold_seconds(script) == 20
    script.add_pod("web-new", objects[-1])
    assert script.run(1) == ["StopRequest web-0", "mark_not_ready web-0"]
    assert script.run(4) == []
    assert script.run(1.1) == ["EvictSurplus web-0"]
    script.remove_pod("web-0")
    assert script.run() == ["patch web"]
    assert get_hold_seconds(script) is None and all(move.is_done for move in script.reconciler)


def test_any_number_of_restarted_pods_stop_at_once():
    workloads = {f"app{index:02}": build_workload(f"app{index:02}") for index in range(20)}
    script = DrainScript(*(obj for objects in workloads.values() for obj in objects), *map(build_service, workloads))
    script.run()
    for name, objects in workloads.items():
        script.add_pod(f"{name}-new", objects[-1])
    script.run(1)
    assert script.run(5.1) == [f"EvictSurplus {name}-0" for name in workloads]


def test_hold_is_extended_before_it_expires():
    script, objects = start_restart()
    script.add_pod("web-new", objects[-1])
    script.has_endpoint_controller = False  # So the old pod stays an endpoint, and is not stopped.
    script.run()
    script.run(11)
    assert get_hold_seconds(script) == 20
    for _ in range(60):
        script.run(1)
        assert 7 <= get_hold_seconds(script) - script.state.now <= 16


@pytest.mark.parametrize(("delay", "hold_seconds"), [(30, 45), (120, 135)])
def test_long_delay_counts_across_kubelet_syncs_and_ends_with_five_uninterrupted_seconds(delay, hold_seconds):
    script, objects = start_restart(deregistration_delay=delay)
    assert get_hold_seconds(script) == hold_seconds
    script.add_pod("web-new", objects[-1])
    script.run()
    for seconds in (8, *[10] * (delay // 10 - 1)):
        script.state.now += seconds
        script.set_status("web-0", build_ready_status())
        assert script.run() == ["mark_not_ready web-0"]
    assert script.run(4.9) == []
    assert script.run(0.2) == ["EvictSurplus web-0"]


def test_reverted_hold_fails_the_restart():
    script, _objects = start_restart()
    script.put_object(merge_recursively(script.objects["Deployment", "web"], {"spec": {"minReadySeconds": None}}))
    assert (script.run(), list_failure_causes(script)) == ([], [Cause.REVERTED])


def test_externally_stopped_pod_is_a_disruption_and_its_replacement_is_waited_for():
    script, objects = start_restart()
    script.remove_pod("web-0")
    script.run(1)
    assert "excludedTaints" in script.list_messages("disruption")[0]
    assert not any(move.is_done for move in script.reconciler)
    script.add_pod("web-new", objects[-1])
    script.run(1)
    assert all(move.is_done for move in script.reconciler)


def test_drain_that_stalls_before_the_cordon_times_out():
    objects = build_workload("web", DRAINED_NODE, DRAINED_NODE)
    script = DrainScript(*objects, limits=Limits(drain_timeout=60))
    script.state.is_cordoned = False
    script.run()
    script.put_object(merge_recursively(objects[0], {"spec": {"replicas": 1}}))
    for _ in range(58):
        for request in script.advance_time(1):
            script.complete_request(
                request, Forbidden('admission webhook "x" denied the request', 403) if "Evict" in request else None
            )
        assert not script.reconciler.is_overdue()
    assert all(move.blocks_cordon and not move.wait for move in script.reconciler)
    script.advance_time(5)
    assert script.reconciler.is_overdue()


def test_pod_that_needs_no_delay_is_restarted_with_no_hold():
    script = DrainScript(*build_workload("web"))
    assert script.run() == ["patch web"]
    assert "minReadySeconds" not in script.objects["Deployment", "web"]["spec"]


def test_ending_a_restart_removes_the_hold_unless_someone_has_set_the_field_since():
    script, _objects = start_restart()
    held = script.objects["Deployment", "web"]
    assert build_cleanup_patch(held)["spec"] == {"minReadySeconds": None}
    after_rollout_undo = merge_recursively(held, {"metadata": {"annotations": None}})
    assert build_cleanup_patch(after_rollout_undo)["spec"] == {"minReadySeconds": None}
    assert build_cleanup_patch(merge_recursively(held, {"spec": {"minReadySeconds": 7}}))["spec"] == {}
    owner = {"manager": "helm", "operation": "Apply", "fieldsV1": {"f:spec": {"f:minReadySeconds": {}}}}
    assert build_cleanup_patch(merge_recursively(held, {"metadata": {"managedFields": [owner]}}))["spec"] == {}


def test_ending_a_restart_of_format_2_restores_the_recorded_value():
    record = (
        '{"version":2,"uid":"u","generation":2,"node":"n","pod":"p","pod_uid":"v","restarted_at":"t","previous":null,'
        '"hold_seconds":599,"min_ready_seconds":3}'
    )
    held = build_workload("web", spec={"minReadySeconds": 599}, annotations={"graceful-drain/record": record})[0]
    assert build_cleanup_patch(held)["spec"] == {"minReadySeconds": 3}


def test_detached_pod_is_owned_by_its_replica_set_or_by_a_ready_replacement():
    def get_owners():
        references = script.get_pod("web-0")["metadata"]["ownerReferences"]
        return [(owner["name"], owner.get("controller")) for owner in references]

    objects = build_workload("web", spec=PAUSED)
    script = DrainScript(*objects, build_service("web"))
    script.run()
    script.add_pod("web-new", objects[-1], status=build_ready_status(status="False"))
    script.run(1)
    assert get_owners() == [("web-1", None)]
    script.set_status("web-new", build_ready_status())
    script.run(1)
    assert get_owners() == [("web-new", None)]
    script.set_status("web-new", build_ready_status(status="False"))
    script.run(1)
    assert get_owners() == [("web-1", None)]


def test_handoff_waits_until_the_replacement_is_a_ready_endpoint():
    objects = build_workload("web", spec=PAUSED)
    script = DrainScript(*objects, build_service("web"))
    assert script.run() == ["patch web-0"]
    script.has_endpoint_controller = False
    script.add_pod("web-new", objects[-1])
    assert script.run(10) == []
    script.has_endpoint_controller = True
    script.put_object(script.get_pod("web-new"))
    assert script.run() == ["DryRunEviction web-0", "patch web-0", "mark_not_ready web-0"]


def test_detached_pod_has_argo_cd_opt_outs_and_is_reattached_unchanged():
    objects = build_workload("web", spec=PAUSED)
    objects[-1]["metadata"]["annotations"] = {"argocd.argoproj.io/sync-options": "Delete=false"}
    script = DrainScript(*objects)
    script.run()
    detached = script.get_pod("web-0")
    assert detached["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] == "Delete=false,Prune=false"
    assert detached["metadata"]["annotations"]["argocd.argoproj.io/compare-options"] == "IgnoreExtraneous"
    reattached = merge_recursively(detached, handoff.build_reattach_patch(detached))
    reattached["metadata"]["ownerReferences"][0]["controller"] = True  # As the ReplicaSet does when it adopts the pod.
    assert reattached == objects[-1]


def test_replacement_without_a_probe_is_deregistered_during_the_settle_time():
    objects = build_workload("web", spec=PAUSED, pod_spec=build_requests_spec())
    script = DrainScript(*objects, build_service("web"))
    script.run()
    script.add_pod("web-new", objects[-1])
    assert script.run() == ["mark_not_ready web-new"]
    assert script.run(9) == []
    assert script.run(1.5) == [
        "restore_readiness web-new",
        "DryRunEviction web-0",
        "patch web-0",
        "mark_not_ready web-0",
    ]


def test_surge_pods_respect_max_surge_and_the_deployment_keeps_its_capacity():
    objects = build_workload("web", *[DRAINED_NODE] * 8)
    script = DrainScript(*objects, build_pdb("web", 8, 1, maxUnavailable=1), deregistration_delay=0)
    requests = script.run()
    assert [description for description in requests if description.startswith("Evict")] == ["Evict web-0"]
    assert len([description for description in requests if description.startswith("patch")]) == 3


def test_unschedulable_surge_pod_falls_back_to_eviction_in_steps():
    objects = build_workload("web", DRAINED_NODE, DRAINED_NODE, "node-2")
    script = DrainScript(*objects)
    assert script.run() == ["patch web-0"]
    pending = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}
    script.add_pod("web-new", objects[-1], on="", status=pending)
    script.run()
    assert script.run(6) == ["Evict web-0"]
    assert "cannot keep its capacity" in script.list_messages("surge_failed")[0] and not list_failure_causes(script)


def test_replacement_timeout_fails_the_move_and_stops_no_pod():
    objects = build_workload("web", spec=PAUSED)
    script = DrainScript(*objects, limits=Limits(rollout_timeout=60))
    script.run()
    script.add_pod("web-new", objects[-1], status=build_ready_status(status="False"))
    assert (script.run(59), list_failure_causes(script)) == ([], [])
    assert (script.run(2), list_failure_causes(script)) == ([], [Cause.NOT_READY])


def test_denied_write_fails_the_move_immediately():
    script = DrainScript(*build_workload("web"))
    script.advance_time()
    script.complete_request("patch web", Forbidden("denied", 403))
    assert (script.run(), list_failure_causes(script)) == ([], [Cause.WRITE_REFUSED])


def test_surges_queue_at_the_limit():
    first = build_workload("a")
    script = DrainScript(*first, *build_workload("b"), limits=Limits(max_concurrent_surges=1))
    assert script.run() == ["patch a"]
    script.add_pod("a-new", first[-1])
    script.remove_pod("a-0")
    assert "patch b" in script.run()


def test_local_balancer_adds_the_new_node_before_it_removes_the_old():
    objects = build_workload("web", spec=PAUSED)
    script = DrainScript(*objects, build_service("web", type="LoadBalancer", externalTrafficPolicy="Local"))
    script.run()
    script.add_pod("web-new", objects[-1])
    assert (script.run(), script.run(29)) == (["patch web-0"], [])
    assert script.run(1.1) == [f"patch {DRAINED_NODE}"]
    assert script.objects["Node", DRAINED_NODE]["metadata"]["labels"][EXCLUSION] == "true"
    assert script.run(29) == []
    assert script.run(2.5) == ["Evict web-0"]


def test_event_log_records_an_outage_a_preemption_and_a_digest_change():
    def build_running_status(digest):
        return {**build_ready_status(), "containerStatuses": [{"name": "app", "imageID": digest}]}

    objects = build_workload("web", pod_spec={"priority": 5})
    objects[-1]["status"] = build_running_status("sha256:old")
    script = DrainScript(*objects, build_service("web"))
    script.run()
    script.remove_pod("web-0")
    script.run()
    script.state.snapshot.preempted["preemptible"] = build_workload("preemptible", "node-2")[-1]
    script.add_pod("web-new", objects[-1], status=build_running_status("sha256:new"))
    script.run()
    assert script.list_messages("outage_started") == ["shop/web has no Ready pod"]
    assert script.list_messages("outage_ended") == ["shop/web has a Ready pod again"]
    assert "preempted shop/preemptible-0" in script.list_messages("preempted")[0]
    assert "now runs sha256:new as app:1" in script.list_messages("image_changed")[0]
