"""Resets a cluster to its initial state after each test."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from .api import ApiError, Json, Objects, is_ready
from .machines import OWN_CONDITIONS
from .waiting import wait_until

if TYPE_CHECKING:
    from .cluster import Cluster

# Delete webhooks first, since they could deny other deletions, and owners before their dependents.
WEBHOOKS = ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"]
WORKLOADS = ["cronjobs", "deployments", "statefulsets", "daemonsets", "jobs", "replicasets", "rc", "pods"]
OTHERS = [
    *("apiservices", "crds", "pdb", "hpa", "services", "pvc", "volumeattachments", "pv", "storageclasses"),
    *("csidrivers", "priorityclasses", "clusterrolebindings", "clusterroles", "nodes", "namespaces"),
]


def capture_baseline(cluster: Cluster) -> Json:
    return {
        "keep": [_build_key(kind, obj) for kind in WEBHOOKS + WORKLOADS + OTHERS for obj in cluster.list(kind)],
        "nodes": {node["metadata"]["name"]: _get_node_state(node) for node in cluster.list("node")},
    }


def reset(cluster: Cluster, baseline: Json) -> None:
    cluster.provider.clear_faults()
    keep = set(baseline["keep"])
    _delete_test_objects(cluster, WEBHOOKS, keep)
    wait_until(
        lambda: not _delete_test_objects(cluster, WORKLOADS, keep),
        60,
        "the test's workloads to be deleted",
        interval=0.05,
    )
    _delete_test_objects(cluster, OTHERS, keep)
    for lease in cluster.list("lease", "kube-system"):
        if lease["metadata"]["name"].startswith("graceful-"):
            cluster.delete("lease", lease["metadata"]["name"], "kube-system")
    cluster.request("DELETE", cluster.build_path("events", "", "default"))  # Events about Nodes are stored here.
    wait_until(lambda: _restore_nodes(cluster, baseline["nodes"]), 120, "clean and Ready nodes", ignore=(ApiError,))


def _build_key(kind: str, obj: Json) -> str:
    return f"{kind}/{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"


def list_test_objects(objects: dict[str, Objects], keep: set[str]) -> list[tuple[str, Json]]:
    """Return the objects that tests created, with their kinds. In `objects`, owners must precede dependents.

    A drain moves kind's system Deployments, which come back with new pods and, after a restart, a new ReplicaSet.
    So whatever a workload of the baseline owns, directly or not, belongs to the baseline too.
    """
    baseline_keys, test_objects = set(keep), []
    for kind, items in objects.items():
        for obj in items:
            if kind in WORKLOADS and not baseline_keys.isdisjoint(_list_owner_keys(obj)):
                baseline_keys.add(_build_key(kind, obj))
            is_terminating = kind == "namespaces" and "deletionTimestamp" in obj["metadata"]
            if _build_key(kind, obj) not in baseline_keys and not is_terminating:
                test_objects.append((kind, obj))
    return test_objects


def _list_owner_keys(obj: Json) -> list[str]:
    metadata = obj["metadata"]
    return [
        _build_key(f"{owner['kind'].lower()}s", {"metadata": {**metadata, "name": owner["name"]}})
        for owner in metadata.get("ownerReferences", ())
    ]


def _delete_test_objects(cluster: Cluster, kinds: list[str], keep: set[str]) -> bool:
    """Delete the objects that are not in `keep`, and return whether there were any."""
    test_objects = list_test_objects({kind: cluster.list(kind) for kind in kinds}, keep)
    for kind, obj in test_objects:
        name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace")
        with suppress(ApiError):
            cluster.delete(kind, name, namespace, grace=0)
            if obj["metadata"].get("finalizers"):
                cluster.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
    return bool(test_objects)


def _get_node_state(node: Json) -> Json:
    return {
        "labels": node["metadata"].get("labels", {}),
        "annotations": node["metadata"].get("annotations", {}),
        "taints": node["spec"].get("taints"),
        "unschedulable": node["spec"].get("unschedulable"),
    }


def _restore_nodes(cluster: Cluster, expected: Json) -> bool:
    is_restored = True
    for node in cluster.list("node"):
        name, state = node["metadata"]["name"], _get_node_state(node)
        if name in expected and state != expected[name]:
            expected_state = expected[name]
            metadata = {key: dict.fromkeys(state[key]) | expected_state[key] for key in ("labels", "annotations")}
            spec = {key: expected_state[key] for key in ("taints", "unschedulable")}
            cluster.patch("node", name, {"metadata": metadata, "spec": spec})
            is_restored = False
        conditions = node.get("status", {}).get("conditions", [])
        if stale := [{"type": c["type"], "$patch": "delete"} for c in conditions if c["type"] in OWN_CONDITIONS]:
            cluster.patch("node", name, {"status": {"conditions": stale}}, subresource="status", strategic=True)
        is_restored = is_restored and is_ready(node)
    return is_restored
