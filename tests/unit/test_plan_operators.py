"""Verdicts for pods that an operator moves, and for the backends of admission webhooks."""

import pytest

from plugins.module_utils._cluster.snapshot import ReadRequest
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._read.optional_kinds import OPTIONAL_KINDS, trim_optional_object
from tests.unit.drain_script import DrainScript
from tests.unit.plan_samples import (
    DRAINED_NODE,
    HOSTNAME,
    build_object,
    build_owner_references,
    build_pdb,
    build_pod,
    build_policy,
    build_service,
    build_snapshot,
    build_volume_spec,
    build_workload,
    plan_node,
    plan_verdicts,
)

PINNED = {"nodeSelector": {HOSTNAME: DRAINED_NODE}}
OTHER_NAMESPACES = {"matchLabels": {"policy": "enforced"}}


def build_vm(strategy, *, is_migratable=True, pod_spec=None):
    """Return a trimmed VirtualMachineInstance and its launcher pod."""
    status = {"conditions": [{"type": "LiveMigratable", "status": str(is_migratable)}]}
    spec = {"evictionStrategy": strategy, "volumes": [{"cloudInitNoCloud": {"userData": "password: s3cret"}}]}
    instance = {**build_object("VirtualMachineInstance", "guest", spec, status), "apiVersion": "kubevirt.io/v1"}
    pod_spec = {"restartPolicy": "Never", **(pod_spec or {})}
    launcher = build_pod(
        "launcher", DRAINED_NODE, pod_spec, labels={"app": "guest"}, ownerReferences=build_owner_references(instance)
    )
    return trim_optional_object(instance), launcher


@pytest.mark.parametrize(
    ("strategy", "is_migratable", "verdict"),
    [
        ("LiveMigrate", True, "wait"),
        ("LiveMigrateIfPossible", True, "wait"),
        ("External", False, "wait"),
        ("LiveMigrate", False, "blocked"),
        ("LiveMigrateIfPossible", False, "downtime"),
        ("None", True, "downtime"),
        (None, True, "downtime"),
    ],
)
def test_verdict_of_a_vm_follows_its_eviction_strategy(strategy, is_migratable, verdict):
    objects = build_vm(strategy, is_migratable=is_migratable)
    (decision,) = plan_node(*objects)
    assert (decision.verdict, decision.refuses) == (verdict, verdict != "wait")
    assert "wait_for_pods" not in decision.to_row()["remedy"]
    assert "s3cret" not in str(objects)


def test_migrating_vm_is_evicted_and_keeps_its_empty_dirs_but_is_never_deleted_without_consent():
    with_data = build_volume_spec({"emptyDir": {}})
    assert DrainScript(*build_vm("LiveMigrate", pod_spec=with_data)).advance_time() == ["Evict launcher"]
    assert plan_verdicts(*build_vm("None", pod_spec=with_data), allow_downtime=True) == ["blocked"]
    assert plan_verdicts(*build_vm("LiveMigrate"), disable_eviction=True) == ["downtime"]


def test_without_access_to_the_vm_only_its_own_pdb_proves_that_it_migrates():
    instance, launcher = build_vm("LiveMigrate")
    (refused,) = plan_node(launcher)
    assert refused.refuses and "grant list on virtualmachineinstances.kubevirt.io" in refused.reason
    protection = build_pdb("guest", 1, minAvailable=1)
    assert plan_verdicts(launcher, protection) == ["downtime"]
    protection["metadata"]["ownerReferences"] = build_owner_references(instance)
    assert plan_verdicts(launcher, protection) == ["wait"]


def build_webhook(operation, resource, **fields):
    rule = {"apiGroups": [""], "operations": [operation], "resources": [resource]}
    client_config = {"service": {"namespace": "shop", "name": "policy"}}
    webhook = {"name": "policy.example.org", "failurePolicy": "Fail", "clientConfig": client_config, "rules": [rule]}
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return trim_optional_object({**header, "metadata": {"name": "policy", "uid": "1"}, "webhooks": [webhook | fields]})


def plan_backend(webhook, pod_spec=None, nodes=(DRAINED_NODE,), kind="StatefulSet"):
    """Return the decision for the pod policy-0, with allow_downtime, while another pod leaves the same node."""
    backend = build_workload("policy", *nodes, kind=kind, pod_spec=pod_spec)
    snapshot = build_snapshot([*backend, build_service("policy"), *build_workload("web"), *filter(None, [webhook])])
    snapshot.completed_reads.update(map(ReadRequest, OPTIONAL_KINDS))
    snapshot.facts = dict.fromkeys(OPTIONAL_KINDS, webhook is not None)
    return plan_drain(snapshot, build_policy(allow_downtime=True), [[DRAINED_NODE]])[0]


@pytest.mark.parametrize(
    ("operation", "resource", "pod_spec", "expected"),
    [
        ("UPDATE", "nodes", PINNED, "node-1 could never be uncordoned"),
        ("CREATE", "pods/eviction", PINNED, "shop/web-0 could not be evicted"),
        ("DELETE", "pods", PINNED, "the kubelet could not delete shop/policy-0"),
        ("CREATE", "pods", None, "CREATE pods would be rejected for its own replacement"),
        ("*", "*", None, "CREATE pods would be rejected for its own replacement"),
        ("UPDATE", "*/status", None, "UPDATE pods/status would be rejected for its own replacement"),
    ],
)
def test_no_consent_stops_the_last_backend_of_a_webhook_that_its_recovery_needs(
    operation, resource, pod_spec, expected
):
    decision = plan_backend(build_webhook(operation, resource), pod_spec)
    assert (decision.verdict, decision.refuses) == ("blocked", True)
    assert expected in decision.reason
    assert decision.to_row()["remedy"] == "-e node_maintenance_skip_pods=app=policy"


@pytest.mark.parametrize(
    ("webhook", "pod_spec"),
    [
        (build_webhook("UPDATE", "nodes"), None),
        (build_webhook("CREATE", "nodes"), PINNED),
        (build_webhook("CREATE", "pods", namespaceSelector=OTHER_NAMESPACES), PINNED),
        (build_webhook("UPDATE", "nodes", objectSelector={"matchLabels": {HOSTNAME: "node-2"}}), PINNED),
        (build_webhook("UPDATE", "nodes", matchConditions=[{"name": "users", "expression": "false"}]), PINNED),
    ],
)
def test_webhook_outage_that_ends_by_itself_is_a_warning(webhook, pod_spec):
    decision = plan_backend(webhook, pod_spec)
    assert not decision.refuses
    assert "last backend of webhook policy.example.org" in decision.warnings[-1]


def test_webhook_that_is_ignored_or_keeps_a_backend_is_not_mentioned():
    decisions = [
        plan_backend(build_webhook("*", "*/*", failurePolicy="Ignore"), PINNED),
        plan_backend(build_webhook("*", "*/*"), nodes=(DRAINED_NODE, "node-2")),
        plan_backend(build_webhook("*", "*/*"), kind="Deployment"),
    ]
    assert not any(decision.refuses or "webhook" in str(decision.warnings) for decision in decisions)


def test_without_access_to_webhooks_a_pod_that_cannot_move_gets_a_warning():
    decision = plan_backend(None, PINNED)
    assert not decision.refuses and "grant list on validatingwebhookconfigurations" in decision.warnings[-1]
    assert "webhook" not in str(plan_backend(None).warnings)


def test_ownerless_pdb_of_a_zalando_primary_is_waited_for_and_no_patch_is_offered():
    controller, primary, replica = build_workload("pg", DRAINED_NODE, "node-2", kind="StatefulSet")
    primary["metadata"]["labels"] = {"app": "pg", "spilo-role": "master"}
    pdb = build_pdb("pg", 1, minAvailable=1, selector={"matchLabels": primary["metadata"]["labels"]})
    assert plan_verdicts(controller, primary, replica, pdb) == ["blocked"]
    pdb["metadata"]["labels"] = {"application": "spilo", "cluster-name": "pg"}
    (decision,) = plan_node(controller, primary, replica, pdb)
    assert (decision.verdict, decision.to_row()["remedy"]) == ("wait", "")
    assert "postgresql pg may relax it after the cordon" in decision.reason
