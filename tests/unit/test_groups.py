"""Availability across the workloads that a Service or a PDB joins, in the plan and in the drain."""

import pytest

from plugins.module_utils._cluster import leaders
from plugins.module_utils._cluster.leaders import SwitchoverRule
from plugins.module_utils._cycle.conflicts import find_allowances
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._selectors import parse_selector
from tests.unit.drain_script import DrainScript
from tests.unit.plan_samples import (
    DRAINED_NODE,
    HOSTNAME,
    build_pdb,
    build_policy,
    build_service,
    build_snapshot,
    build_workload,
    make_unready,
    plan_node,
    plan_verdicts,
)

GROUP = {"tier": "store"}
SERVICE = build_service("store", selector=GROUP)
APART = (DRAINED_NODE, "node-2", "node-3")


def build_members(*nodes, kind="StatefulSet", is_pinned=False):
    """Return a workload of one pod for each of `nodes`, named a, b and so on."""
    objects = []
    for name, node in zip("abcde", nodes, strict=False):
        pod_spec = {"nodeSelector": {HOSTNAME: node}} if is_pinned else None
        spec = {"template": {"metadata": {"labels": GROUP}}}
        *owners, pod = build_workload(name, node, kind=kind, spec=spec, pod_spec=pod_spec)
        pod["metadata"]["labels"] = {**pod["metadata"]["labels"], **GROUP}
        pod["status"]["containerStatuses"] = [{"name": "app"}]
        objects += [*owners, pod]
    return objects


def build_group_pdb(count):
    return build_pdb("store", count, 1, maxUnavailable=1, selector={"matchLabels": GROUP})


@pytest.mark.parametrize("joins", [[SERVICE], [build_group_pdb(3)], [SERVICE, build_group_pdb(3)]])
def test_joined_singletons_are_evicted_without_consent(joins):
    (decision,) = plan_node(*build_members(*APART), *joins)
    assert (decision.verdict, decision.outage, decision.consents_used) == ("evict", False, ())


@pytest.mark.parametrize(
    "joins",
    [
        [],
        [SERVICE, build_service("a")],
        [build_group_pdb(3), build_service("a", clusterIP="None")],
        [build_service("store", selector=GROUP, clusterIP="None", publishNotReadyAddresses=True)],
        [build_service("store", selector=GROUP, internalTrafficPolicy="Local")],
        [build_pdb("all", 3, 1, maxUnavailable=1, selector={})],
    ],
)
def test_singleton_that_no_other_pod_can_substitute_for_needs_consent(joins):
    assert plan_verdicts(*build_members(*APART), *joins) == ["downtime"]


@pytest.mark.parametrize(("image", "verdict"), [("registry:5000/db:2", "evict"), ("registry:5000/proxy:1", "downtime")])
def test_members_must_run_the_same_images_in_any_version(image, verdict):
    objects = build_members(DRAINED_NODE, "node-2")
    for pod, pod_image in ((objects[1], "registry:5000/db:1@sha256:01"), (objects[3], image)):
        pod["spec"]["containers"] = [{"name": "app", "image": pod_image}]
    assert plan_verdicts(*objects, SERVICE) == [verdict]


def test_deployment_that_can_surge_does_not_rely_on_its_canary():
    assert plan_verdicts(*build_members(DRAINED_NODE, "node-2", kind="Deployment"), SERVICE) == ["restart"]


def test_group_without_a_pdb_keeps_a_majority():
    objects = build_members(*APART)
    make_unready(objects[-1])
    (decision,) = plan_node(*objects, SERVICE)
    assert decision.refuses and "Service shop/store would have 1 of 3 pods Ready, but needs 2" in decision.reason


@pytest.mark.parametrize("joins", [[SERVICE], [SERVICE, build_group_pdb(3)]])
def test_two_members_on_one_node_must_be_able_to_move(joins):
    nodes = (DRAINED_NODE, DRAINED_NODE, "node-2")
    assert plan_verdicts(*build_members(*nodes), *joins) == ["evict", "evict"]
    assert plan_verdicts(*build_members(*nodes, is_pinned=True), *joins) == ["downtime", "downtime"]


def test_drain_deregisters_a_member_and_waits_for_it_before_the_next():
    objects = build_members(DRAINED_NODE, DRAINED_NODE)
    script = DrainScript(*objects, SERVICE)
    assert script.run() == ["DryRunEviction a-0", "mark_not_ready a-0"]
    assert script.run(6) == ["Evict a-0"]
    script.remove_pod("a-0")
    assert script.run(60) == []
    script.add_pod("a-0", like=objects[1])
    assert script.run() == ["DryRunEviction b-0", "mark_not_ready b-0"]


def test_drain_stops_when_another_member_fails_after_the_plan():
    script = DrainScript(*build_members(*APART), SERVICE)
    script.put_object(make_unready(dict(script.get_pod("c-0"))))
    assert script.run(60) == []
    assert script.list_messages("eviction_waiting") == ["shop/a-0 waits until 2 other pods are Ready"]


def test_concurrent_drains_count_each_others_members():
    script = DrainScript(*build_members(DRAINED_NODE, "node-2"), SERVICE)
    script.add_concurrent_drain("node-2")
    assert script.run() == ["DryRunEviction a-0", "mark_not_ready a-0"]


def test_nodes_with_pinned_members_do_not_overlap():
    snapshot = build_snapshot([*build_members(*APART, is_pinned=True), SERVICE])
    decisions = plan_drain(snapshot, build_policy(), [[node] for node in APART])
    (allowance,) = find_allowances(snapshot, decisions, keep_capacity=True)
    assert allowance.is_exceeded_by(APART[:2])


def test_leader_among_joined_singletons_still_needs_a_rule():
    def build_cluster(*roles):
        objects = build_members(*APART[: len(roles)])
        for pod, role in zip(objects[1::2], roles, strict=True):
            pod["metadata"]["labels"]["role"] = role
        return [*objects, *(build_service(role, selector={**GROUP, "role": role}) for role in roles)]

    objects, rule = build_cluster("primary", "replica"), SwitchoverRule(parse_selector("rule", "role=primary"))
    (refused,) = plan_node(*objects)
    assert refused.refuses and refused.fails_over
    (covered,) = plan_node(*objects, switchovers=(rule,))
    assert (covered.verdict, covered.switchover) == ("evict", rule)
    assert [pod["metadata"]["name"] for pod in leaders.list_candidates(build_snapshot(objects), covered.pod)] == ["b-0"]
    assert plan_verdicts(*build_cluster("replica", "primary")) == ["evict"]
