"""The order of a selector's nodes, and the placement of replacements on finished nodes."""

import math

from plugins.module_utils._cluster.trim import trim_object
from plugins.module_utils._cycle.node_order import sort_by_disruption
from plugins.module_utils._cycle.placement import plan_placement
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._state.records import RECORD_ANNOTATION, NodeRecord, encode_record
from tests.unit.plan_samples import DRAINED_NODE, HOSTNAME, build_node, build_policy, build_snapshot, build_workload
from tests.unit.test_leaders import build_database

POOL = {"nodeSelector": {"pool": "shop"}}


def build_nodes(count):
    return {f"node-{number}": build_node(f"node-{number}") for number in range(1, count + 1)}


def sort_nodes(nodes, objects, max_duration=math.inf):
    snapshot = build_snapshot([*nodes.values(), *objects])
    decisions = plan_drain(snapshot, build_policy(allow_downtime=True), [[name] for name in nodes])
    return [int(name[-1]) for name in sort_by_disruption(nodes, list(nodes), decisions, max_duration)]


def test_node_with_nothing_to_interrupt_goes_first_and_the_leader_last():
    objects = [
        *build_database("primary", "replica"),
        *build_workload("wiki", "node-3", kind="StatefulSet"),
        *build_workload("notes", "node-4", kind="StatefulSet", pod_spec={"nodeSelector": {HOSTNAME: "node-4"}}),
        *build_workload("web", "node-5"),
        *build_workload("agent", "node-6", kind="DaemonSet"),
    ]
    assert sort_nodes(build_nodes(7), objects) == [6, 7, 5, 4, 2, 3, 1]


def test_short_windows_do_not_starve_the_node_of_a_leader():
    nodes, objects = build_nodes(3), build_database("primary", "replica")

    def record_maintenance(name, time):
        record = NodeRecord(maintained_at=f"2027-01-{time}:00:00Z", duration_seconds=3600)
        nodes[name]["metadata"]["annotations"] = {RECORD_ANNOTATION: encode_record(record)}

    for name, time in zip(nodes, ("08T02", "08T03", "08T04"), strict=True):
        record_maintenance(name, time)
    assert sort_nodes(nodes, objects, max_duration=3 * 3600) == [3, 2, 1]
    record_maintenance("node-1", "01T02")
    assert sort_nodes(nodes, objects, max_duration=3 * 3600) == [1, 3, 2]
    assert sort_nodes(nodes, objects) == [3, 2, 1]


def plan_placement_of(objects, finished_nodes=()):
    nodes = {name: build_node(name, labels={"pool": "shop"}) for name in build_nodes(3)}
    nodes["other-pool"] = build_node("other-pool")
    snapshot = build_snapshot([*nodes.values(), *objects])
    decisions = plan_drain(snapshot, build_policy(allow_downtime=True), [[DRAINED_NODE]])
    return snapshot, plan_placement(snapshot, decisions, nodes, set(build_nodes(3)) - set(finished_nodes))


def test_replicas_prefer_only_a_node_where_they_can_stay():
    objects = build_workload("db", DRAINED_NODE, "node-2", kind="StatefulSet", pod_spec=POOL)
    assert plan_placement_of(objects)[1] is None
    _snapshot, placement = plan_placement_of(objects, ["node-3"])
    assert list(placement.pod_counts.values()) == [2] and not placement.needs_last_node


def test_singleton_with_no_finished_node_prefers_the_last():
    for kind in ("Deployment", "StatefulSet"):
        assert plan_placement_of(build_workload("web", kind=kind, pod_spec=POOL))[1].needs_last_node
        assert not plan_placement_of(build_workload("web", kind=kind))[1].needs_last_node


def test_last_node_is_not_the_one_with_a_sibling_of_a_moving_member():
    singleton, waiting = build_workload("web", pod_spec=POOL), ["node-2", "node-3"]
    database = build_workload("db", DRAINED_NODE, "node-3", kind="StatefulSet", pod_spec=POOL)
    assert plan_placement_of(singleton)[1].list_nodes_to_avoid(waiting) == ["node-2"]
    assert plan_placement_of([*singleton, *database])[1].list_nodes_to_avoid(waiting) == ["node-3"]


def test_placement_lasts_until_the_scheduler_has_seen_the_replacement():
    controller, pod = build_workload("wiki", kind="StatefulSet")
    snapshot, placement = plan_placement_of([controller, pod])
    snapshot.remove(pod)
    assert not placement.is_complete(snapshot)
    for node_name, is_complete in (("", False), ("node-2", True)):
        snapshot.put(trim_object({**pod, "spec": {**pod["spec"], "nodeName": node_name}, "status": {}}))
        assert placement.is_complete(snapshot) == is_complete
