"""Each verdict matches the drain's behavior. The shapes of a group share a node and a drain."""

import os
import re
import shlex
import subprocess
from collections import defaultdict

import pytest

from tests.integration.shapes import MOVABLE, NODE, OPTIONS, REFUSED, Shape
from tests.lab import Cluster, is_ready, wait_until

WRITES = {
    "restart": {"deployments"},
    "handoff": {"pods", "pods/eviction"},
    "evict": {"pods/eviction"},
    "downtime": {"pods/eviction"},
    "skip": set(),
}


def get_expected_writes(shape: Shape) -> set[str]:
    is_deregistered_restart = shape.then == "restart" and shape.app.service
    return WRITES[shape.then] | ({"replicasets", "pods/eviction"} if is_deregistered_restart else set())


def deploy(cluster: Cluster, namespace: str, shapes: list[Shape]) -> None:
    for shape in shapes:
        if shape.before:
            shape.before(cluster, namespace, shape.name)
    cluster.deploy(namespace, *(shape.app for shape in shapes))
    for shape in shapes:
        if shape.after:
            shape.after(cluster, shape.app.namespace or namespace, shape.name)
    await_rollouts_seen(cluster)


def await_rollouts_seen(cluster: Cluster) -> None:
    def is_observed() -> bool:
        objects = [*cluster.list("deploy"), *cluster.list("pdb")]
        return all(
            obj["status"].get("observedGeneration") == obj["metadata"]["generation"]
            or "SyncFailed" in str(obj["status"])
            for obj in objects
        )

    wait_until(is_observed, what="the controllers to see every change")


def get_rows_by_name(ansible, options):
    rows = ansible.run_module("drain_plan_info", {"nodes": NODE, **options})["plan"]
    # A stalled rollout's broken pod may be on the node too; the blocked pod represents the workload.
    return {row["workload"].partition("/")[2]: row for row in sorted(rows, key=lambda row: row["refuses"])}


def assert_verdicts(rows, shapes):
    assert {shape.name: rows[shape.name]["verdict"] for shape in shapes} == {s.name: s.verdict for s in shapes}
    messages = {name: "; ".join([row["reason"], *row["warnings"]]) for name, row in rows.items()}
    assert {shape.name: messages[shape.name] for shape in shapes if shape.says not in messages[shape.name]} == {}


def drain_as_planned(cluster, namespace, ansible, shapes, variables):
    """Drain under traffic, and compare what was written and what was lost with each shape's verdict."""
    namespaces = {shape.name: shape.app.namespace or namespace for shape in shapes}
    app_of = {pod["metadata"]["name"]: pod["metadata"]["labels"].get("app") for pod in cluster.list_pods(node=NODE)}
    app_of |= {obj["metadata"]["name"]: obj["metadata"]["labels"].get("app") for obj in cluster.list("rs")}
    promised = [f"{namespaces[shape.name]}/{shape.name}" for shape in shapes if shape.app.service and not shape.outage]
    audit = cluster.start_audit()
    with cluster.send_traffic(namespace, *promised) as traffic:
        run = ansible.run_maintenance(NODE, {"rollout_timeout": "2m", "drain_timeout": "2m", **variables})

    assert run.rc == 0
    assert {name: counts for name, counts in traffic.services.items() if counts.failed or not counts.sent} == {}
    written = {shape.name: set() for shape in shapes}
    for write in audit.list_writes():
        kinds = ("pods", "deployments", "replicasets", "statefulsets", "poddisruptionbudgets")
        if write.resource.startswith(kinds) and write.resource != "pods/status":
            written[app_of.get(write.name, write.name)].add(write.resource)
    assert written == {shape.name: get_expected_writes(shape) for shape in shapes}
    assert set(re.findall(r"/(\S+) goes down, with consent", run.output)) == {s.name for s in shapes if s.outage}
    remaining_apps = {pod["metadata"]["labels"].get("app") for pod in cluster.list_pods(node=NODE)}
    assert remaining_apps & namespaces.keys() == {shape.name for shape in shapes if shape.then == "skip"}
    assert cluster.list("pod", labels="graceful-drain/moving") == []
    for shape in shapes:
        if shape.stranded:
            assert not any(map(is_ready, cluster.list_pods(namespaces[shape.name], shape.name))), shape.name
        else:
            wait_until(
                lambda s=shape: cluster.list_ready_pod_nodes(namespaces[s.name], s.name),
                what=f"{shape.name} to be Ready",
            )


def apply_remediations(cluster: Cluster, rows) -> dict[str, str]:
    """Run the remediations that are shell commands, and return the variables that the others set."""
    environment = {"PATH": f"{cluster.provider.bin}{os.pathsep}{os.environ['PATH']}", "HOME": str(cluster.directory)}
    values = defaultdict(dict)
    for remediation in {line for row in rows.values() if row["refuses"] for line in row["remedy"].splitlines()}:
        if remediation.startswith("kubectl "):
            subprocess.run(
                ["sh", "-c", remediation], check=True, env={**environment, "KUBECONFIG": str(cluster.kubeconfig)}
            )
            continue
        arguments = shlex.split(remediation)
        assert set(arguments[::2]) == {"-e"}, remediation
        for assignment in arguments[1::2]:
            name, _, value = assignment.removeprefix("node_maintenance_").partition("=")
            values[name].update(dict.fromkeys(value.split(",")))
    await_rollouts_seen(cluster)
    return {name: ",".join(patterns) for name, patterns in values.items()}


def list_batches(batches, in_ci):
    return [pytest.param(name, marks=[] if name in in_ci else [pytest.mark.slow]) for name in batches]


@pytest.mark.parametrize("batch", list_batches(MOVABLE, in_ci=("budgets", "strategies")))
def test_allowed_workloads_move_by_the_planned_method(cluster, namespace, ansible, batch):
    shapes = MOVABLE[batch]
    deploy(cluster, namespace, shapes)

    rows = get_rows_by_name(ansible, OPTIONS)

    assert_verdicts(rows, shapes)
    assert {name for name, row in rows.items() if row["outage"]} == {shape.name for shape in shapes if shape.outage}
    drain_as_planned(cluster, namespace, ansible, shapes, OPTIONS)


@pytest.mark.parametrize("batch", list_batches(REFUSED, in_ci=("budgets", "volumes")))
def test_blocked_workloads_are_unchanged_until_the_remediation_is_applied(cluster, namespace, ansible, batch):
    shapes = REFUSED[batch]
    deploy(cluster, namespace, shapes)
    audit = cluster.start_audit()

    rows = get_rows_by_name(ansible, {})
    refusal = ansible.run_maintenance(NODE)

    assert_verdicts(rows, shapes)
    assert refusal.rc != 0
    assert audit.list_writes() == []
    assert [s.name for s in shapes if not re.search(rf"/{s.name} \(.*\), {s.verdict}: ", refusal.output)] == []

    variables = apply_remediations(cluster, rows)
    wait_until(
        lambda: "InvalidImageName" not in str(cluster.list_pods(namespace)),
        what="the reverted rollout's pod to be deleted",
    )
    drain_as_planned(cluster, namespace, ansible, shapes, variables)
