"""Creates apps, binds their initial pods to the chosen nodes, and waits until they serve requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from .api import Json, is_ready
from .apps import App
from .traffic import get_cluster_ips, wait_for_responses
from .waiting import wait_until

if TYPE_CHECKING:
    from .cluster import Cluster

BINDING_TAINT = "lab.invalid/binding"
NamespacedApps = Sequence[tuple[str, App]]  # Each with its namespace.


def deploy(cluster: Cluster, apps: NamespacedApps, wait: bool, timeout: float) -> None:
    for namespace in {namespace for namespace, _ in apps}:
        cluster.create_namespace(namespace)
    pinned = [(namespace, app) for namespace, app in apps if app.on and app.kind not in ("Pod", "DaemonSet")]
    if pinned:
        _bind_pods(cluster, pinned, timeout)
    _create(cluster, [entry for entry in apps if entry not in pinned])
    if wait:
        for namespace, app in apps:
            wait_until(
                lambda n=namespace, a=app: _is_app_ready(cluster, n, a), timeout, f"{namespace}/{app.name} Ready"
            )
        if service_names := [f"{namespace}/{app.name}" for namespace, app in apps if app.service and app.replicas]:
            wait_for_responses(cluster, get_cluster_ips(cluster, "", service_names))


def _create(cluster: Cluster, apps: NamespacedApps) -> None:
    for namespace, app in apps:
        for manifest in app.build_manifests(cluster.provider.get_image(app.server)):
            if app.manager:
                cluster.apply(manifest, namespace, manager=app.manager)
            else:
                cluster.create(manifest, namespace)


def _bind_pods(cluster: Cluster, apps: NamespacedApps, timeout: float) -> None:
    """Create `apps` and bind their pods to the chosen nodes, bypassing the scheduler."""
    # A taint cannot block a pod that tolerates every taint.
    tolerates_all_taints = any("key" not in rule for _, app in apps for rule in app.pod_spec.get("tolerations", ()))
    expected = {(namespace, app.name): app.initial_nodes for namespace, app in apps}

    def bind_waiting_pods() -> bool:
        for pod in cluster.list("pod", fields="spec.nodeName="):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            nodes = expected.get((namespace, pod["metadata"].get("labels", {}).get("app")))
            # Wait for the Unschedulable condition, or the scheduler would write it to a bound pod.
            if nodes and (tolerates_all_taints or pod["status"].get("conditions")):
                binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": nodes.pop(0)}}
                cluster.request("POST", cluster.build_path("pod", name, namespace, "binding"), binding)
        return not any(expected.values())

    with ExitStack() as stack:
        if tolerates_all_taints:
            stack.enter_context(cluster.pause_temporarily("scheduler"))
        for node in cluster.list("node"):
            cluster.taint(node["metadata"]["name"], BINDING_TAINT)
            stack.callback(cluster.remove_taint, node["metadata"]["name"], BINDING_TAINT)
        _create(cluster, apps)
        wait_until(bind_waiting_pods, timeout, f"pods to bind: {list(expected)}", interval=0.1)


def _is_app_ready(cluster: Cluster, namespace: str, app: App) -> bool:
    """Return whether the pods are Ready and the status of their controller and PDB reflects that."""
    workload = cluster.get(app.kind, app.name, namespace)
    if app.kind == "Pod":
        ready, expected = int(is_ready(workload)), 1
    else:
        ready, expected = _get_replica_counts(workload, app)
    if ready < expected:
        return False
    return app.pdb is None or _is_pdb_current(cluster.get("pdb", app.name, namespace), expected)


def _get_replica_counts(workload: Json, app: App) -> tuple[int, int]:
    status = Counter({key: value for key, value in workload["status"].items() if isinstance(value, int)})
    if app.kind == "DaemonSet":
        return status["numberAvailable"], max(1, status["desiredNumberScheduled"])
    return status["ready" if app.kind == "Job" else "availableReplicas"], app.replicas


def _is_pdb_current(pdb: Json, healthy: int) -> bool:
    status = pdb["status"]
    failed = any(condition["reason"] == "SyncFailed" for condition in status.get("conditions", ()))
    return failed or ("observedGeneration" in status and status["currentHealthy"] >= healthy)
