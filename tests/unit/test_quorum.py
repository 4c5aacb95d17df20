"""A StatefulSet with no PDB keeps its Ready majority, in the plan and at each eviction."""

import pytest

from plugins.module_utils._clock import format_timestamp
from plugins.module_utils._drain.errors import build_drain_timeout_error
from plugins.module_utils._drain.stop_requests import RemainingPodNotReadyError
from plugins.module_utils._objects import get_name
from plugins.module_utils._plan.planner import plan_drain
from tests.unit.drain_script import EPOCH, DrainScript, build_ready_status
from tests.unit.plan_samples import (
    DRAINED_NODE,
    HOSTNAME,
    build_node,
    build_pdb,
    build_policy,
    build_service,
    build_snapshot,
    build_workload,
    plan_node,
    plan_verdicts,
)

STARTING = build_ready_status(status="False")
CRASHING = {
    **STARTING,
    "containerStatuses": [{"name": "app", "restartCount": 3, "lastState": {"terminated": {"exitCode": 1}}}],
}
UNSCHEDULABLE = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": "no cpu"}]}
THREE_NODES = (DRAINED_NODE, "node-2", "node-3")
FIVE_MEMBERS = ("node-2", "node-2", DRAINED_NODE, "node-3", "node-3")


def build_members(nodes, statuses=None, management="Parallel", pod_spec=None):
    """Return the StatefulSet db and its pods. `statuses` is keyed by ordinal; None removes that pod."""
    spec = {"podManagementPolicy": management}
    controller, *pods = build_workload("db", *nodes, kind="StatefulSet", spec=spec, pod_spec=pod_spec)
    pods = [{**pod, "status": (statuses or {}).get(index, pod["status"])} for index, pod in enumerate(pods)]
    return [controller, *(pod for pod in pods if pod["status"])]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (CRASHING, "db-2 is in CrashLoopBackOff"),
        (UNSCHEDULABLE, "db-2 cannot be scheduled"),
        (None, "db-2 does not exist"),
    ],
)
@pytest.mark.parametrize("keep_capacity", [True, False])
def test_losing_the_majority_is_downtime_and_names_the_broken_member(status, expected, keep_capacity):
    objects = build_members(THREE_NODES, {2: status})
    (refused,) = plan_node(*objects, keep_capacity=keep_capacity)
    assert (refused.verdict, refused.refuses) == ("downtime", True)
    assert "would leave 1 of 3 pods Ready" in refused.reason and expected in refused.reason
    assert refused.to_row()["remedy"] == "-e node_maintenance_allow_downtime=shop/db"
    assert DrainScript(*objects, allow_downtime=("shop/db",)).run() == ["Evict db-0"]


def test_ready_member_on_a_failed_node_is_unavailable():
    nodes = [build_node(name) for name in THREE_NODES]
    snapshot = build_snapshot([*nodes, *build_members(THREE_NODES)])
    snapshot.stale_heartbeat_nodes.add("node-3")
    (decision,) = plan_drain(snapshot, build_policy(), [[DRAINED_NODE]])
    assert decision.refuses and "db-2 is on node-3, whose heartbeat is stale" in decision.reason
    nodes[2]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    (decision,) = plan_node(*nodes, *build_members(THREE_NODES))
    assert decision.refuses and "db-2 is on node-3, which is not Ready" in decision.reason


def test_starting_member_is_waited_for_and_long_unready_member_is_broken():
    script = DrainScript(*build_members(THREE_NODES, {2: STARTING}))
    assert [decision.verdict for decision in plan_drain(script.state.snapshot, build_policy(), [[DRAINED_NODE]])] == [
        "wait"
    ]
    assert script.run(301) == []
    assert [decision.verdict for decision in plan_drain(script.state.snapshot, build_policy(), [[DRAINED_NODE]])] == [
        "downtime"
    ]
    script.set_status("db-2", build_ready_status())
    assert script.run() == ["Evict db-0"]


def test_complete_set_a_remaining_majority_and_a_pdb_each_allow_the_eviction():
    assert plan_verdicts(*build_members([DRAINED_NODE, "node-2"])) == ["evict"]
    assert plan_verdicts(*build_members(FIVE_MEMBERS, {0: CRASHING})) == ["evict"]
    degraded = [*build_members(THREE_NODES, {2: CRASHING}), build_pdb("db", 3, 1, healthy=2, maxUnavailable=2)]
    assert plan_verdicts(*degraded) == ["evict"]
    assert DrainScript(*degraded).run() == ["Evict db-0"]
    assert plan_verdicts(*degraded, disable_eviction=True) == ["downtime"]


def test_broken_member_itself_may_be_evicted():
    assert plan_verdicts(*build_members(THREE_NODES, {0: CRASHING})) == ["evict"]


def test_ordered_ready_does_not_recreate_a_pod_behind_a_broken_lower_ordinal():
    (decision,) = plan_node(*build_members(FIVE_MEMBERS, {1: CRASHING}, "OrderedReady"))
    assert (decision.verdict, decision.refuses, decision.outage) == ("downtime", True, False)
    assert "would not recreate db-2 after its eviction, because db-1 is in CrashLoopBackOff" in decision.reason
    assert plan_verdicts(*build_members(FIVE_MEMBERS, {3: CRASHING}, "OrderedReady")) == ["evict"]
    assert plan_verdicts(*build_members(FIVE_MEMBERS, {1: STARTING}, "OrderedReady")) == ["wait"]


def test_members_pending_in_an_ordered_scale_up_are_waited_for():
    statuses = {2: STARTING, 3: None, 4: None, 5: None}
    assert plan_verdicts(*build_members([DRAINED_NODE, *["node-2"] * 5], statuses, "OrderedReady")) == ["wait"]


def test_members_are_counted_from_the_first_ordinal():
    controller, _first, *pods = build_members(["node-2", DRAINED_NODE, "node-2", "node-3"])
    controller["spec"] |= {"replicas": 3, "ordinals": {"start": 1}}
    assert plan_verdicts(controller, *pods) == ["evict"]


@pytest.mark.parametrize("management", ["Parallel", "OrderedReady"])
def test_members_that_cannot_start_elsewhere_are_counted_together(management):
    pinned = {"nodeSelector": {HOSTNAME: DRAINED_NODE}}
    refused = plan_node(*build_members([DRAINED_NODE, DRAINED_NODE, "node-2"], management=management, pod_spec=pinned))
    assert [decision.verdict for decision in refused] == ["downtime", "downtime"]
    assert "db-1 is evicted too, and no replacement can start" in refused[0].reason
    five_members = build_members([DRAINED_NODE, DRAINED_NODE, *["node-2"] * 3], management=management, pod_spec=pinned)
    assert DrainScript(*five_members).run() == ["Evict db-0", "Evict db-1"]


@pytest.mark.parametrize("keep_capacity", [True, False])
def test_second_member_waits_for_the_replacement_of_the_first(keep_capacity):
    objects = build_members([DRAINED_NODE, DRAINED_NODE, "node-2"])
    script = DrainScript(*objects, keep_capacity=keep_capacity)
    assert script.run() == ["Evict db-0"]
    script.remove_pod("db-0")
    script.add_pod("db-0", objects[1], on="", status=UNSCHEDULABLE)
    assert script.run() + script.run(60) + script.run(60) == []
    script.add_pod("db-0", objects[1])
    assert script.run() == ["Evict db-1"]


@pytest.mark.parametrize("keep_capacity", [True, False])
def test_member_failing_during_the_drain_blocks_the_eviction_and_is_named_at_timeout(keep_capacity):
    script = DrainScript(*build_members(THREE_NODES), build_service("db"), keep_capacity=keep_capacity)
    assert script.run() == ["DryRunEviction db-0", "mark_not_ready db-0"]
    script.set_status("db-2", CRASHING)
    assert script.run(1) == ["restore_readiness db-0"]
    assert script.run(600) == []
    assert not any(move.wait for move in script.reconciler)  # That would postpone drain_timeout.
    assert "db-2 is in CrashLoopBackOff" in str(build_drain_timeout_error(None, list(script.reconciler), 600, ""))


def list_verified_names(script):
    """Return the names of the pods that the first pending request rereads."""
    return sorted(map(get_name, script.pending_requests[0].remaining_pods))


@pytest.mark.parametrize(("replicas", "expected_count"), [(2, 1), (3, 2), (4, 3), (5, 3), (7, 4)])
@pytest.mark.parametrize("keep_capacity", [True, False])
def test_eviction_verifies_a_majority_of_the_members(replicas, expected_count, keep_capacity):
    script = DrainScript(*build_members([DRAINED_NODE, *["node-2"] * (replicas - 1)]), keep_capacity=keep_capacity)
    assert script.advance_time() == ["Evict db-0"]
    names = list_verified_names(script)
    assert len(set(names)) == len(names) == expected_count and "db-0" not in names


def test_majority_is_verified_before_the_deregistration_and_again_before_the_eviction():
    script = DrainScript(*build_members(THREE_NODES), build_service("db"))
    assert script.advance_time() == ["DryRunEviction db-0"]
    assert list_verified_names(script) == ["db-1", "db-2"]
    script.run()
    assert script.advance_time(5.1) == ["Evict db-0"]
    assert list_verified_names(script) == ["db-1", "db-2"]
    script.complete_request("Evict db-0", RemainingPodNotReadyError(["node-3"]))
    assert script.run() + script.run(60) == ["restore_readiness db-0"]


def test_one_pod_is_verified_where_the_quorum_rule_does_not_apply():
    for objects in (
        [*build_members(THREE_NODES), build_pdb("db", 3, 1, maxUnavailable=1)],
        build_workload("db", *THREE_NODES),
    ):
        script = DrainScript(*objects, keep_capacity=False)
        assert script.advance_time() == ["Evict db-0"]
        assert len(list_verified_names(script)) == 1


def test_ready_member_within_min_ready_seconds_is_verified_if_the_majority_needs_it():
    controller, *pods = build_members(THREE_NODES, {1: build_ready_status(-600), 2: build_ready_status()})
    controller["spec"]["minReadySeconds"] = 60
    script = DrainScript(controller, *pods, keep_capacity=False)
    assert script.advance_time() == ["Evict db-0"]
    assert list_verified_names(script) == ["db-1", "db-2"]


def test_unready_and_stopping_members_are_not_part_of_the_verified_majority():
    nodes = [DRAINED_NODE, DRAINED_NODE, *["node-2"] * 5]
    script = DrainScript(*build_members(nodes, {2: CRASHING}), keep_capacity=False)
    assert script.advance_time() == ["Evict db-0", "Evict db-1"]
    for request in script.pending_requests:
        assert sorted(map(get_name, request.remaining_pods)) == ["db-3", "db-4", "db-5", "db-6"]


@pytest.mark.parametrize("keep_capacity", [True, False])
def test_member_that_fails_the_heartbeat_check_blocks_the_eviction_until_it_recovers(keep_capacity):
    script = DrainScript(*build_members(THREE_NODES), keep_capacity=keep_capacity)
    script.advance_time()
    script.complete_request("Evict db-0", RemainingPodNotReadyError(["node-3"]))
    assert script.run() + script.run(60) == []
    assert "db-2 is on node-3, whose heartbeat is stale" in script.list_messages("eviction_waiting")[-1]
    script.state.snapshot.stale_heartbeat_nodes.clear()
    assert script.run() == ["Evict db-0"]


@pytest.mark.parametrize(("stale_nodes", "expected"), [(["node-2"], ["Evict db-0"]), (["node-2", "node-3"], [])])
def test_eviction_is_retried_only_if_the_other_members_are_a_majority(stale_nodes, expected):
    script = DrainScript(*build_members([*THREE_NODES, "node-4", "node-5"]), keep_capacity=False)
    script.advance_time()
    script.complete_request("Evict db-0", RemainingPodNotReadyError(stale_nodes))
    assert script.advance_time() + script.advance_time(1) == expected
    if expected:
        assert list_verified_names(script) == ["db-2", "db-3", "db-4"]


def build_failing_status(started_seconds_ago, unready_seconds_ago):
    running = {"running": {"startedAt": format_timestamp(EPOCH - started_seconds_ago)}}
    return {
        **build_ready_status(-unready_seconds_ago, "False"),
        "containerStatuses": [{"name": "app", "state": running}],
    }


def plan_at_epoch(*objects):
    snapshot = build_snapshot(objects)
    snapshot.now = EPOCH
    return [decision.verdict for decision in plan_drain(snapshot, build_policy(), [[DRAINED_NODE]])]


def test_one_failed_readiness_check_waives_neither_consent_nor_surge():
    failing = build_failing_status(3600, 1)
    assert plan_at_epoch(*build_members([DRAINED_NODE], {0: failing})) == ["downtime"]
    assert plan_at_epoch(*build_members(THREE_NODES, {0: failing, 2: CRASHING})) == ["downtime"]
    assert plan_at_epoch(*build_members(THREE_NODES, {0: failing})) == ["evict"]
    *owners, pod = build_workload("web")
    assert plan_at_epoch(*owners, {**pod, "status": failing}) == ["restart"]


@pytest.mark.parametrize(("started_seconds_ago", "unready_seconds_ago"), [(10, 12), (10, 10), (3600, 301)])
def test_pod_that_was_never_ready_or_is_long_unready_needs_no_consent(started_seconds_ago, unready_seconds_ago):
    status = build_failing_status(started_seconds_ago, unready_seconds_ago)
    assert plan_at_epoch(*build_members([DRAINED_NODE], {0: status})) == ["evict"]
