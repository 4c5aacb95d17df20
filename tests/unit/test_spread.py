"""Which Deployments a cycle spreads again, and which pod moves."""

import random
from collections import Counter

import pytest

from plugins.module_utils._cycle import spread
from plugins.module_utils._plan.decision import Pacing, Verdict
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.scheduling.cluster_index import ClusterIndex
from tests.unit.plan_samples import (
    build_node,
    build_policy,
    build_requests_spec,
    build_service,
    build_snapshot,
    build_volume_spec,
    build_workload,
)


def build_distribution(initial_counts, counts):
    return spread.Distribution(*(+Counter(dict(zip("abcdef", row, strict=False))) for row in (initial_counts, counts)))


@pytest.mark.parametrize(
    ("initial_counts", "counts", "expected"),
    [
        ([1, 1], [2], True),
        ([1, 1], [0, 1, 1], False),
        ([1, 1, 1], [1, 1], False),  # Scaled down.
        ([1, 1], [5, 5], False),  # Scaled up.
        ([3, 3, 3], [4, 3, 2], False),
        ([3, 3, 3], [7, 1, 1], True),
        ([1, 1], [], False),
    ],
)
def test_concentration_is_relative_to_the_initial_distribution(initial_counts, counts, expected):
    assert build_distribution(initial_counts, counts).is_concentrated is expected


@pytest.mark.parametrize("seed", range(50))
def test_moves_restore_the_spread_with_fewer_moves_than_replicas(seed):
    generator = random.Random(seed)
    nodes, replicas = "abcdef"[: generator.randint(2, 6)], generator.randint(2, 30)
    distribution = spread.Distribution(
        Counter(generator.choices(nodes, k=replicas)), Counter(generator.choices(nodes[:2], [9, 1], k=replicas))
    )
    for _ in range(replicas - 1):
        if distribution.is_concentrated:
            target = generator.choice([node for node in nodes if node not in distribution.list_nodes_to_avoid()])
            counts = distribution.counts - Counter(distribution.list_source_nodes()[:1]) + Counter(target)
            previous, distribution = distribution, spread.Distribution(distribution.initial_counts, counts)
            assert distribution.imbalance < previous.imbalance
    assert not distribution.is_concentrated


def test_only_stateless_deployments_on_several_nodes_are_recorded():
    claim = build_volume_spec({"persistentVolumeClaim": {"claimName": "data"}})
    snapshot = build_snapshot(
        [
            *build_workload("web", "node-1", "node-2"),
            *build_workload("single"),
            *build_workload("together", "node-1", "node-1"),
            *build_workload("files", "node-1", "node-2", pod_spec=claim),
            *build_workload("db", "node-1", "node-2", kind="StatefulSet"),
        ]
    )
    counts = spread.collect_initial_counts(snapshot, plan_drain(snapshot, build_policy(), [["node-1"]]))
    assert {workload.name: value for workload, value in counts.items()} == {"web": {"node-1": 1, "node-2": 1}}


def select_handoff(*other_objects, options=None, **workload_options):
    snapshot = build_snapshot([*build_workload("web", "node-1", "node-1", **workload_options), *other_objects])
    policy = spread.build_rebalance_policy(build_policy(allow_downtime=True, **(options or {})))
    decisions = [d for d in plan_drain(snapshot, policy, [["node-1"]]) if d.workload.name == "web"]
    distribution = spread.Distribution(Counter(["node-1", "node-2"]), Counter({"node-1": 2}))
    return spread.select_handoff(ClusterIndex(snapshot), policy, decisions, distribution)


@pytest.mark.parametrize("max_unavailable", [0, "100%"])
def test_pod_always_waits_for_its_replacement(max_unavailable):
    spec = {"strategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}}, "minReadySeconds": 5}
    decision = select_handoff(build_service("web"), spec=spec, options={"keep_capacity": False})
    assert (decision.verdict, decision.pacing) == (Verdict.HANDOFF, Pacing.KEEP_ONE)


@pytest.mark.parametrize(
    ("other_objects", "workload_options", "expected_text"),
    [
        ([], {"spec": {"strategy": {"type": "Recreate"}}}, "cannot move by a handoff"),
        ([], {"annotations": {"graceful-drain/strategy": "evict"}}, "cannot move by a handoff"),
        ([], {"pod_spec": build_volume_spec({"emptyDir": {}})}, "emptyDir"),
        ([build_service("web", internalTrafficPolicy="Local")], {}, "Local traffic policy"),
        ([build_service("web", clusterIP="None")], {}, "headless Service"),
        ([build_service("web")], {"pod_spec": {"containers": [{"name": "app"}]}}, "no readiness probe"),
        ([build_node("node-1"), build_node("node-2", unschedulable=True)], {}, "cordoned"),
    ],
)
def test_no_pod_moves_at_a_risk_even_with_allow_downtime(other_objects, workload_options, expected_text):
    assert expected_text in select_handoff(*other_objects, **workload_options)


def test_no_pod_moves_if_it_would_preempt_another():
    other_pods = build_workload("batch", "node-2", pod_spec=build_requests_spec(cpu="2"))
    nodes = [build_node("node-1", cpu="2"), build_node("node-2", cpu="2")]
    result = select_handoff(*nodes, *other_pods, pod_spec={**build_requests_spec(cpu="1"), "priority": 10})
    assert "insufficient cpu" in result
