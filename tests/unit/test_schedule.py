"""Which nodes may be unavailable together, and the order of the batches."""

import pytest

from plugins.module_utils._clock import format_timestamp
from plugins.module_utils._cycle.node_budget import check_node_budget
from plugins.module_utils._cycle.schedule import Order, build_batches, check_schedule_feasible, sort_by_last_maintenance
from plugins.module_utils._state.records import RECORD_ANNOTATION, NodeRecord, encode_record

NOW = 1_800_000_000
LABELS = {
    "plane": {"node-role.kubernetes.io/control-plane": ""},
    "microk8s": {"node.kubernetes.io/microk8s-controlplane": "microk8s-controlplane"},
    "east": {"topology.kubernetes.io/zone": "east"},
    "west": {"topology.kubernetes.io/zone": "west"},
}


def build_node(name, flags):
    progress = {"stage": "patching"} if "begun" in flags else None
    record = NodeRecord(cordoned=True, drained=True, progress=progress) if "drained" in flags else None
    return {
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {key: value for flag in flags for key, value in LABELS.get(flag, {}).items()},
            "annotations": {RECORD_ANNOTATION: encode_record(record)} if record else {},
            "creationTimestamp": format_timestamp(NOW - (5 if "new" in flags else 86400)),
        },
        "spec": {
            "unschedulable": "cordoned" in flags or "drained" in flags,
            "taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}] * ("unwanted" in flags),
        },
        "status": {"conditions": [{"type": "Ready", "status": str("down" not in flags)}]},
        "derived": {"we_set_cordon": "drained" in flags},
    }


def build_fleet(**states):
    """A state is made of the flags in LABELS, and down, cordoned, drained (by us), begun, new and unwanted."""
    return {name: build_node(name, state.split()) for name, state in states.items()}


def format_batches(planned):
    return ["".join(batch) for batch in planned]


@pytest.mark.parametrize(
    ("nodes", "batch", "limit", "expected_text"),
    [
        (build_fleet(a="", b=""), "a", 1, ""),
        (build_fleet(a="", b=""), "ab", 1, "2 nodes unavailable"),
        (build_fleet(a="", b="cordoned"), "a", 1, "b (cordoned)"),
        (build_fleet(a="", b="down cordoned"), "a", 2, ""),
        (build_fleet(a="down", b="down"), "a", 1, ""),
        (build_fleet(a="plane", b="plane"), "ab", 2, "only one may be unavailable"),
        (build_fleet(a="microk8s", b="microk8s"), "ab", 2, "only one may be unavailable"),
        (build_fleet(a="plane", b="plane down"), "a", 2, "while b is down"),
        (build_fleet(a="plane", b="plane drained"), "a", 2, "while b is down"),
        (build_fleet(a="plane", b="plane cordoned"), "a", 2, ""),
        (build_fleet(a="plane down", b="plane down"), "a", 1, ""),
    ],
)
def test_node_budget_check_errors(nodes, batch, limit, expected_text):
    error = check_node_budget(nodes, list(batch), limit, {})
    assert expected_text in error and bool(error) == bool(expected_text)


def test_control_plane_node_with_failed_etcd_is_unavailable_and_ordered_first():
    nodes, control_plane_failures = build_fleet(a="plane", b="plane", c="plane"), {"b": ["etcd-b"]}
    assert "while b (etcd-b) is down" in check_node_budget(nodes, ["a"], 3, control_plane_failures)
    assert format_batches(build_batches(nodes, list(nodes), 3, control_plane_failures=control_plane_failures)) == [
        "b",
        "a",
        "c",
    ]


@pytest.mark.parametrize(
    ("nodes", "limit", "expected"),
    [
        (build_fleet(a="", b="", c=""), 2, ["ab", "c"]),
        (build_fleet(a="", b="drained", c=""), 1, ["b", "a", "c"]),
        (build_fleet(a="", b="cordoned", c=""), 2, ["b", "a", "c"]),
        (build_fleet(a="plane", b="", c=""), 3, ["bc", "a"]),
        (build_fleet(a="plane", b="plane", c=""), 3, ["c", "a", "b"]),
        (build_fleet(a="plane cordoned", b=""), 2, ["b", "a"]),
        (build_fleet(a="plane", b="plane drained", c=""), 1, ["b", "c", "a"]),
        (build_fleet(a="plane", b="plane drained", c=""), 3, ["b", "c", "a"]),
        (build_fleet(a="", b="drained begun", c=""), 3, ["b", "ac"]),
    ],
)
def test_batches_are_ordered_so_that_none_exceeds_the_node_budget(nodes, limit, expected):
    planned = build_batches(nodes, list(nodes), limit)
    assert format_batches(planned) == expected
    assert check_schedule_feasible(nodes, planned, limit, {}, NOW) == ""


def test_batch_stays_in_one_zone():
    nodes = build_fleet(a="east", b="west", c="east", d="west", e="east")
    assert format_batches(build_batches(nodes, list(nodes), 2)) == ["ac", "bd", "e"]


def test_version_upgrade_orders_the_control_plane_first():
    nodes = build_fleet(a="", b="plane", c="", d="plane")
    assert format_batches(build_batches(nodes, list(nodes), 2, Order.CONTROL_PLANE_FIRST)) == ["b", "d", "ac"]


def test_least_recently_maintained_node_is_ordered_first():
    nodes = build_fleet(a="", b="", c="")
    for name, maintained_at in (("a", "2026-02-01T00:00:00Z"), ("b", "2026-01-01T00:00:00Z")):
        nodes[name]["metadata"]["annotations"] = {
            RECORD_ANNOTATION: encode_record(NodeRecord(maintained_at=maintained_at))
        }
    assert sort_by_last_maintenance(nodes, list(nodes)) == ["c", "b", "a"]


def test_foreign_cordon_still_consumes_the_node_budget_after_its_batch():
    assert "a (cordoned)" in check_schedule_feasible(build_fleet(a="cordoned", b=""), [["a"], ["b"]], 1, {}, NOW)


@pytest.mark.parametrize(("other", "refuses"), [("down", True), ("down new", False), ("cordoned unwanted", False)])
def test_autoscaler_node_changes_are_waited_for_and_not_refused(other, refuses):
    assert bool(check_schedule_feasible(build_fleet(a="", b=other), [["a"]], 1, {}, NOW)) is refuses
