"""A surge, finished or interrupted, does not interfere with Helm, GitOps tools, kubectl or a descheduler."""

import json
import signal
import subprocess
from dataclasses import replace

import pytest

from tests.lab import App, FaultProxy, binaries, is_ready, wait_until
from tests.soak.invariants import get_pod_uids, is_node_drained, is_node_unchanged

HANDOFF = {"strategy": {"maxSurge": 1, "maxUnavailable": 1}}


@pytest.fixture
def helm(cluster, namespace, tmp_path):
    """A function that runs Helm on the release `shop`, after writing `apps` into its chart."""
    chart_directory, program = tmp_path / "chart", binaries.install_helm()
    (chart_directory / "templates").mkdir(parents=True)
    (chart_directory / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")

    def run_helm(verb, *apps):
        manifests = [manifest for app in apps for manifest in app.build_manifests(cluster.image)]
        documents = "\n---\n".join(json.dumps(manifest, indent=1) for manifest in manifests)
        (chart_directory / "templates/apps.yaml").write_text(documents)
        options = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}", "--wait", "--timeout=90s"]
        command = [program, verb, "shop", *([chart_directory] if apps else []), *options]
        result = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr

    return run_helm


def install_on_first_node(cluster, helm, *apps):
    for node in cluster.nodes[1:]:
        cluster.cordon(node)
    helm("install", *apps)
    for node in cluster.nodes[1:]:
        cluster.cordon(node, False)


def kill_drain_when(cluster, ansible, condition):
    """Evictions fail meanwhile, so that no surge can complete."""
    with FaultProxy(cluster) as proxy:
        proxy.fail("POST .*/eviction|PATCH .*/replicasets/", 500, times=float("inf"))
        run = ansible.start_module("drain", {"nodes": "node-1"}, kubeconfig=proxy.kubeconfig)
        wait_until(condition, what="the surges")
        run.send_signal(signal.SIGKILL)
        run.wait()


def list_owner_kinds(cluster, namespace):
    """Return the kinds of the owners of the detached pods."""
    pods = cluster.list("pod", namespace, labels="graceful-drain/moving")
    return sorted(owner["kind"] for pod in pods for owner in pod["metadata"]["ownerReferences"])


def is_hold_unowned(cluster, namespace, name):
    deployment = cluster.get("deployment", name, namespace)
    return "minReadySeconds" in deployment["spec"] and "minReady" not in str(deployment["metadata"]["managedFields"])


def test_helm_upgrades_and_rolls_back_after_a_killed_drain_and_no_old_pod_stays(cluster, namespace, ansible, helm):
    apps = [App("restarted"), App("tuned"), App("handed", **HANDOFF)]
    install_on_first_node(cluster, helm, *apps)
    kill_drain_when(
        cluster,
        ansible,
        lambda: list_owner_kinds(cluster, namespace) == ["Pod"] and is_hold_unowned(cluster, namespace, "tuned"),
    )
    assert 20 <= cluster.get("deployment", "restarted", namespace)["spec"]["minReadySeconds"] < 60

    def list_versions():
        pods = filter(is_ready, cluster.list_pods(namespace))
        return [pod["metadata"].get("annotations", {}).get("version", "1") for pod in pods]

    upgraded = [replace(app, pod_annotations={"version": "2"}) for app in apps]
    upgraded[1] = replace(upgraded[1], spec={"minReadySeconds": 2, "progressDeadlineSeconds": 120})
    helm("upgrade", *upgraded)
    wait_until(lambda: list_versions() == ["2"] * 3, what="only pods of version 2")
    helm("rollback")
    wait_until(lambda: list_versions() == ["1"] * 3, what="only pods of version 1")


def test_helm_uninstalls_after_a_killed_drain_and_no_pod_stays(cluster, namespace, ansible, helm):
    apps = [App("restarted"), App("handed", **HANDOFF), App("unreplaced", ready_on=["node-1"], **HANDOFF)]
    install_on_first_node(cluster, helm, *apps)
    kill_drain_when(cluster, ansible, lambda: list_owner_kinds(cluster, namespace) == ["Pod", "ReplicaSet"])
    helm("uninstall")
    wait_until(lambda: not cluster.list_pods(namespace), what="all pods to be deleted")
    assert cluster.list("deployment", namespace) == []


def test_kubectl_rollout_undo_during_a_restart_leaves_no_hold(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", ready_on=["node-1"]))
    spec, old_uids = cluster.get("deployment", "web", namespace)["spec"], get_pod_uids(cluster, namespace, "web")
    run = ansible.start_module("drain", {"nodes": "node-1"})
    wait_until(lambda: len(cluster.list_pods(namespace)) == 2)
    cluster.run_kubectl("-n", namespace, "rollout", "undo", "deployment/web")
    assert "our restart was reverted" in run.wait().result["msg"]
    assert cluster.get("deployment", "web", namespace)["spec"] == spec
    wait_until(lambda: get_pod_uids(cluster, namespace, "web") == old_uids)
    assert is_node_unchanged(cluster, "node-1")


def test_min_ready_seconds_from_a_manifest_is_never_changed(cluster, namespace, ansible):
    zero = {"spec": {"minReadySeconds": 0}, "on": "node-1"}
    client_side = App("client-side", **zero)
    cluster.deploy(namespace, client_side, App("server-side", manager="flux", **zero))
    cluster.run_kubectl(
        "-n", namespace, "apply", "-f", "-", stdin=json.dumps(client_side.build_manifests(cluster.image)[0])
    )
    audit = cluster.start_audit()
    with cluster.send_traffic(namespace, rate=50) as traffic:
        result = ansible.run_module("drain", {"nodes": "node-1"})
    assert (result["failed"], traffic.failed) == (False, 0)
    assert "deployments" not in {write.resource for write in audit.list_writes()}
    assert is_node_drained(cluster, "node-1")


def test_reverted_hold_rolls_the_restart_back_and_loses_no_request(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", startup=10))
    old_uids = get_pod_uids(cluster, namespace, "web")
    with cluster.send_traffic(namespace, rate=50) as traffic:
        run = ansible.start_module("drain", {"nodes": "node-1"})
        run.wait_for("restart started")
        self_heal = {"metadata": {"labels": {"synced": "yes"}}, "spec": {"minReadySeconds": 0}}
        cluster.patch("deployment", "web", self_heal, namespace, manager="argocd-controller")
        message = run.wait().result["msg"]
        wait_until(lambda: is_node_unchanged(cluster, "node-1"))
    assert "minReadySeconds that keeps its old pod was reverted by argocd-controller" in message
    assert traffic.failed == 0 and get_pod_uids(cluster, namespace, "web") >= old_uids


def test_pod_evicted_by_a_descheduler_is_reported_as_disrupted_and_waited_for(cluster, namespace, ansible):
    apps = [App("restarted", on="node-1", startup=8), App("handed", on="node-1", startup=8, **HANDOFF)]
    cluster.deploy(namespace, *apps)
    run = ansible.start_module("drain", {"nodes": "node-1"})
    run.wait_for("restart started")
    run.wait_for("handoff started")
    for pod in cluster.list_pods(namespace, node="node-1"):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.request("POST", cluster.build_path("pod", name, namespace, "eviction"), eviction)
    result = run.wait().result
    assert [(row["outcome"], row["still_unready"]) for row in result["workloads"]] == [("disrupted", False)] * 2
    assert all(cluster.list_ready_pod_nodes(namespace, app.name) for app in apps)
    assert "excludedTaints" in run.output and is_node_drained(cluster, "node-1")
