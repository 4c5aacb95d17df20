"""Switchover rules, the order of the candidates, the check that the role has moved, and the example gates."""

import pytest
import yaml

from plugins.module_utils._errors import MaintenanceError
from plugins.plugin_utils._role.gates import GATE_OPTIONS, parse_gate
from plugins.plugin_utils._role.switchovers import (
    build_kubectl_command,
    check_switchover,
    describe_pod,
    parse_switchover_rule,
    rank_candidates,
)
from tests.lab import CHECKOUT
from tests.unit.plan_samples import plan_node
from tests.unit.test_leaders import RULE, build_database


def build_member(index, ready=True):
    return {
        "metadata": {"name": f"db-{index}", "namespace": "shop", "uid": f"uid-{index}"},
        "spec": {"nodeName": f"node-{index}"},
        "status": {"podIP": f"192.0.2.{index}", "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def build_slice(*indexes, ready=True):
    return {
        "metadata": {"labels": {"kubernetes.io/service-name": "primary"}},
        "endpoints": [{"addresses": [f"192.0.2.{index}"], "conditions": {"ready": ready}} for index in indexes],
    }


def test_rule_accepts_padded_text():
    rule = parse_switchover_rule({"selector": " role = primary\r\n", "tasks": "a.yml", "namespace": " "})
    assert (rule.selector, rule.tasks, rule.namespace) == (RULE.selector, "a.yml", None)


@pytest.mark.parametrize(
    ("selector", "tasks"), [(" ", "a.yml"), (None, "a.yml"), ("role=primary", ""), ("{'role': 'primary'}", "a.yml")]
)
def test_rule_without_a_valid_selector_or_a_file_is_refused(selector, tasks):
    with pytest.raises(MaintenanceError, match="switchovers: "):
        parse_switchover_rule({"selector": selector, "tasks": tasks, "namespace": None})


def test_plan_refuses_a_leader_whose_only_sibling_is_on_the_same_node():
    objects = build_database("primary", "replica")
    objects[2]["spec"]["nodeName"] = "node-1"
    [leader] = [decision for decision in plan_node(*objects, switchovers=(RULE,)) if decision.is_leader]
    assert (leader.refuses, leader.switchover) == (True, None)
    assert "no sibling on another node" in leader.reason


def test_candidates_on_finished_nodes_come_first_and_none_is_on_a_draining_node():
    ranked = rank_candidates(
        map(build_member, range(1, 5)), draining_nodes={"node-1"}, pending_nodes={"node-2"}, finished_nodes={"node-4"}
    )
    assert [pod["metadata"]["name"] for pod in ranked] == ["db-4", "db-3", "db-2"]


@pytest.mark.parametrize(
    ("labelled_pods", "endpoint_slice", "expected"),
    [
        ([build_member(0)], build_slice(0), "db-0 to lose the leader's label"),
        ([build_member(0), build_member(1)], build_slice(1), "db-0 to lose the leader's label"),
        ([], build_slice(), "a candidate (db-1) to be Ready with the leader's label"),
        ([build_member(1, ready=False)], build_slice(1), "a candidate (db-1) to be Ready with the leader's label"),
        ([build_member(2)], build_slice(2), "a candidate (db-1) to be Ready with the leader's label"),
        ([build_member(1)], build_slice(0), "the endpoint of Service primary to move to db-1"),
        ([build_member(1)], build_slice(0, 1), "the endpoint of Service primary to move to db-1"),
        ([build_member(1)], build_slice(1, ready=False), "the endpoint of Service primary to move to db-1"),
        ([build_member(1)], build_slice(1), ""),
    ],
)
def test_switchover_is_complete_when_a_candidate_alone_has_the_label_and_the_endpoint(
    labelled_pods, endpoint_slice, expected
):
    leader, candidate = (describe_pod(build_member(index)) for index in range(2))
    switchover = {"leader": leader, "candidates": [candidate], "services": ["primary"]}
    assert check_switchover(switchover, labelled_pods, [endpoint_slice]) == expected


@pytest.mark.parametrize(
    ("kubeconfig", "context_name", "expected"),
    [
        (None, "", ["kubectl"]),
        (None, "prod", ["kubectl", "--context=prod"]),
        ("/a:/b c", "prod", ["env", "KUBECONFIG=/a:/b c", "kubectl", "--context=prod"]),
        (["/a", "/b"], "prod", ["env", "KUBECONFIG=/a:/b", "kubectl", "--context=prod"]),
        ({"users": [{"user": {"token": "secret"}}]}, "prod", ["kubectl"]),
    ],
)
def test_kubectl_gets_the_kubeconfig_files_and_no_credential(kubeconfig, context_name, expected):
    assert build_kubectl_command(kubeconfig, context_name) == expected


@pytest.mark.parametrize(
    ("name", "status", "passes"),
    [
        ("rook", {"ceph": {"health": "HEALTH_OK"}}, True),
        ("rook", {"ceph": {"health": "HEALTH_WARN"}}, False),
        ("rook", {}, False),
        ("longhorn", {"state": "attached", "robustness": "healthy"}, True),
        ("longhorn", {"state": "attached", "robustness": "degraded"}, False),
        ("longhorn", {"state": "detached", "robustness": "unknown"}, True),
        ("longhorn", {"state": "detached", "robustness": "faulted"}, False),
        ("longhorn", {}, False),
    ],
)
def test_example_gate_passes_only_for_healthy_storage(name, status, passes):
    [entry] = yaml.safe_load((CHECKOUT / f"examples/gates/{name}.yml").read_text())["node_maintenance_gates"]
    assert entry.keys() <= GATE_OPTIONS.keys()
    gate = parse_gate({key: option.get("default") for key, option in GATE_OPTIONS.items()} | entry)
    assert (gate.get_wait_reason([{"metadata": {"name": "a"}, "status": status}]) == "") is passes
