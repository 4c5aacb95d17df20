"""The exclusion label leaves every load balancer a node that reaches the Service's pods."""

import pytest

from plugins.module_utils._cluster.balancer_targets import EXCLUSION_LABEL
from plugins.module_utils._drain.methods.base import MoveStatus
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._state import node_patches
from tests.lab.api import merge_recursively
from tests.unit.drain_script import EPOCH, DrainScript
from tests.unit.plan_samples import (
    DRAINED_NODE,
    build_node,
    build_policy,
    build_service,
    build_snapshot,
    build_workload,
    plan_node,
    plan_verdicts,
)

EXCLUDED = {EXCLUSION_LABEL: ""}
BALANCER = build_service("web", type="LoadBalancer")
LOCAL_BALANCER = build_service("web", type="LoadBalancer", externalTrafficPolicy="Local")
ONE_TARGET = [build_node(DRAINED_NODE), build_node("node-2", labels=EXCLUDED)]
TWO_TARGETS = [*ONE_TARGET, build_node("node-3")]
PAUSED = {"paused": True}


def apply_change(obj, change):
    return merge_recursively(obj, change(obj) or {})


def build_restored_node(name, restored_at):
    excluded = apply_change(build_node(name), node_patches.exclude_from_load_balancers(lambda: 0))
    return apply_change(excluded, node_patches.record_inclusion(node_patches.restore, lambda: restored_at))


def is_labelled(script):
    return EXCLUSION_LABEL in script.state.snapshot.get_node(DRAINED_NODE)["metadata"]["labels"]


@pytest.mark.parametrize("other_node", [build_node("node-2", labels=EXCLUDED), {**build_node("node-2"), "status": {}}])
def test_cycle_on_the_last_target_node_needs_consent_for_the_service(other_node):
    objects = [build_node(DRAINED_NODE), other_node, BALANCER]
    (decision,) = plan_node(*objects, in_cycle=True)
    assert (decision.verdict, decision.refuses, decision.workload.full_name) == ("downtime", True, "shop/web")
    assert decision.to_row()["remedy"] == "-e node_maintenance_allow_downtime=shop/web"
    (decision,) = plan_node(*objects, in_cycle=True, may_reboot=True, allow_downtime=("shop/web",))
    assert (decision.refuses, decision.emptied_services) == (False, ("shop/web",))


def test_no_consent_is_needed_where_the_label_removes_no_last_target():
    pod_ip_balancer = merge_recursively(
        BALANCER, {"metadata": {"annotations": {"aws-load-balancer-nlb-target-type": "ip"}}}
    )
    assert plan_node(*ONE_TARGET, BALANCER) == []
    assert plan_node(*TWO_TARGETS, BALANCER, in_cycle=True) == []
    assert plan_node(*ONE_TARGET, build_service("web"), in_cycle=True) == []
    assert plan_node(*ONE_TARGET, pod_ip_balancer, in_cycle=True) == []


def test_excluded_node_counts_as_a_target_only_in_a_later_batch():
    snapshot = build_snapshot(
        [
            build_node(DRAINED_NODE),
            apply_change(build_node("node-2"), node_patches.exclude_from_load_balancers(lambda: 0)),
            BALANCER,
        ]
    )
    assert (
        plan_drain(
            snapshot, build_policy(in_cycle=True), [["node-2"], [DRAINED_NODE]], returning={DRAINED_NODE, "node-2"}
        )
        == []
    )
    assert [decision.refuses for decision in plan_drain(snapshot, build_policy(in_cycle=True), [[DRAINED_NODE]])] == [
        True
    ]


def test_batch_with_every_target_names_max_unavailable():
    (decision,) = plan_drain(
        build_snapshot([*TWO_TARGETS, BALANCER]), build_policy(in_cycle=True), [[DRAINED_NODE, "node-3"]]
    )
    assert decision.refuses and "max_unavailable" in decision.reason


@pytest.mark.parametrize(("other_node", "expected"), [("node-2", ["skip", "downtime"]), ("node-3", ["skip"])])
def test_daemon_set_pod_on_an_excluded_node_does_not_serve_a_local_balancer(other_node, expected):
    objects = build_workload("web", DRAINED_NODE, other_node, kind="DaemonSet")
    assert plan_verdicts(*TWO_TARGETS, *objects, LOCAL_BALANCER, in_cycle=True) == expected


def test_excluded_node_is_no_destination_for_a_pod_behind_a_local_balancer():
    (decision,) = plan_node(*ONE_TARGET, *build_workload("web"), LOCAL_BALANCER)
    assert decision.refuses and "1 excluded from its load balancer" in decision.reason
    assert plan_verdicts(*ONE_TARGET, *build_workload("web"), BALANCER) == ["restart"]
    assert plan_verdicts(*TWO_TARGETS, *build_workload("web"), LOCAL_BALANCER) == ["restart"]


@pytest.mark.parametrize(("kind", "expected"), [("Deployment", "handoff"), ("StatefulSet", "downtime")])
def test_replica_on_an_excluded_node_does_not_serve_a_local_balancer(kind, expected):
    options = {"kind": kind, "spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}
    assert plan_verdicts(*TWO_TARGETS, *build_workload("web", DRAINED_NODE, "node-2", **options), LOCAL_BALANCER) == [
        expected
    ]
    assert plan_verdicts(*TWO_TARGETS, *build_workload("web", DRAINED_NODE, "node-3", **options), LOCAL_BALANCER) == [
        "evict"
    ]


def test_eviction_with_consent_warns_of_the_excluded_node():
    (decision,) = plan_node(*ONE_TARGET, *build_workload("web"), LOCAL_BALANCER, allow_downtime=True)
    warnings = " ".join(decision.warnings)
    assert EXCLUSION_LABEL in warnings and "stays Pending" not in warnings


@pytest.mark.parametrize("consent", [(), ("shop/web",)])
def test_label_is_not_set_on_a_node_that_became_the_last_target_after_the_plan(consent):
    script = DrainScript(*TWO_TARGETS, BALANCER, in_cycle=True, allow_downtime=consent)
    script.put_object(build_node("node-3", labels=EXCLUDED))
    assert script.run() == script.run(60) == []
    script.put_object(build_node("node-3"))
    assert script.run(2) == ([] if consent else [f"patch {DRAINED_NODE}"])


def test_replacement_on_an_excluded_node_fails_the_surge_and_the_old_pod_stays():
    objects = build_workload("web", spec=PAUSED)
    script = DrainScript(*TWO_TARGETS, *objects, LOCAL_BALANCER)
    script.run()
    script.add_pod("web-new", objects[-1], on="node-2")
    assert "Evict web-0" not in script.run() and not is_labelled(script)
    (move,) = script.reconciler.list_with_status(MoveStatus.FAILED)
    assert "node-2" in move.failure.text and EXCLUSION_LABEL in move.failure.text


def test_restored_node_gets_the_delay_before_the_next_is_excluded():
    script = DrainScript(build_node(DRAINED_NODE), build_restored_node("node-2", EPOCH - 10), BALANCER, in_cycle=True)
    assert script.run() == script.run(19) == []
    assert script.run(2.5) == [f"patch {DRAINED_NODE}"] and is_labelled(script)


def test_restored_node_delays_nothing_in_a_cluster_with_no_load_balancer():
    script = DrainScript(
        build_node(DRAINED_NODE), build_restored_node("node-2", EPOCH), build_service("web"), in_cycle=True
    )
    assert script.run() == [f"patch {DRAINED_NODE}"]


def test_inclusion_time_survives_other_node_patches_and_is_set_only_for_our_label():
    restored = build_restored_node("node-2", 100)
    assert node_patches.get_included_at(apply_change(restored, node_patches.set_state(maintained_at="now"))) == 101
    tainted = apply_change(build_node("node-2", labels=EXCLUDED), node_patches.add_drain_taint)
    restored = apply_change(tainted, node_patches.record_inclusion(node_patches.restore, lambda: 100))
    assert not restored["metadata"]["annotations"]
