"""Invariants that hold after any run. They read the cluster, not the run's output."""

from tests.lab.machines import RECORD, is_last_maintained_record

KEY_PREFIX = "graceful-drain"


def list_workload_pods(cluster, node):
    return [
        pod["metadata"]["name"]
        for pod in cluster.list_pods(node=node)
        if not any(owner["kind"] in ("DaemonSet", "Node") for owner in pod["metadata"].get("ownerReferences", ()))
    ]


def _has_drain_metadata(obj):
    metadata = obj["metadata"]
    entries = {**metadata.get("labels", {}), **metadata.get("annotations", {})}
    matches = [
        key
        for key in (RECORD, f"{KEY_PREFIX}/moving")
        if key in entries and not is_last_maintained_record(key, entries[key])
    ]
    return bool(matches) and "deletionTimestamp" not in metadata


def list_incomplete_changes(cluster):
    """Return the detached pods, Deployment records and drain taints that remain."""
    changes = [
        f"{kind} {obj['metadata']['name']}"
        for kind in ("pod", "deployment")
        for obj in cluster.list(kind)
        if _has_drain_metadata(obj)
    ]
    return changes + [
        f"taint {key} on {node}" for node in cluster.nodes for key in cluster.list_taint_keys(node) if KEY_PREFIX in key
    ]


def is_node_unchanged(cluster, node):
    return (
        not cluster.is_cordoned(node)
        and not _has_drain_metadata(cluster.get_node(node))
        and not list_incomplete_changes(cluster)
    )


def is_node_drained(cluster, node):
    return cluster.is_cordoned(node) and not list_workload_pods(cluster, node) and not list_incomplete_changes(cluster)


def list_event_reasons(cluster, namespace, name):
    events = cluster.list("event", namespace, fields=f"involvedObject.kind=Deployment,involvedObject.name={name}")
    matches = sorted(
        (event for event in events if event["reason"].startswith("Graceful")), key=lambda e: e["metadata"]["name"]
    )
    return [event["reason"] for event in matches]


def get_pod_uids(cluster, namespace, app):
    pods = cluster.list_pods(namespace, app)
    return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}
