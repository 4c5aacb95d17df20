"""Small clusters as plain JSON, for the pure planner."""

from plugins.module_utils._cluster.snapshot import ReadRequest, Snapshot
from plugins.module_utils._cluster.trim import trim_object
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.policy import Consent, Policy
from tests.lab.api import merge_recursively

DRAINED_NODE = "node-1"
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
READY = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}
_API_VERSIONS = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Database", "Rollout", "Runner"), "example.org/v1"),
    "PodDisruptionBudget": "policy/v1",
}
PROBED = {"name": "app", "image": "app:1", "readinessProbe": {}}
_KINDS = ("Pod", "Service", "PodDisruptionBudget", "NetworkPolicy", "ResourceQuota", "CSIDriver")


def build_object(kind, name, spec, status=None, **metadata):
    scope = {} if kind in ("Node", "Namespace", "PersistentVolume", "CSIDriver") else {"namespace": "shop"}
    identity = {"name": name, "uid": f"{kind}/{name}", "generation": 1, **scope}
    header = {"apiVersion": _API_VERSIONS.get(kind, "v1"), "kind": kind}
    return {**header, "metadata": {**identity, **metadata}, "spec": spec, "status": status or {}}


def build_node(name, cpu="64", labels=None, **spec):
    status = {**READY, "allocatable": {"cpu": cpu, "memory": "64Gi", "pods": "110"}}
    return build_object("Node", name, spec, status, labels={HOSTNAME: name, **(labels or {})})


def build_owner_references(owner):
    api_version = owner["apiVersion"]
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": api_version, "kind": owner["kind"], "controller": True, **identity}]


def build_pod(name, on, spec=None, **metadata):
    spec = {"nodeName": on, "containers": [PROBED], **(spec or {})}
    return build_object("Pod", name, spec, {"phase": "Running", **READY}, **metadata)


def build_workload(name, *on, kind="Deployment", spec=None, pod_spec=None, **metadata):
    """Return the controller, a Deployment's ReplicaSet, and then a Ready pod for each node."""
    nodes, labels = on or (DRAINED_NODE,), {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec or {}}
    full = {"replicas": len(nodes), "selector": {"matchLabels": labels}, "template": template}
    status = {"observedGeneration": 1, "replicas": len(nodes), "updatedReplicas": len(nodes)}
    owners = [build_object(kind, name, merge_recursively(full, spec or {}), status, **metadata)]
    if kind == "Deployment":
        owners.append(build_object("ReplicaSet", f"{name}-1", full, ownerReferences=build_owner_references(owners[0])))
        labels = {**labels, "pod-template-hash": "1"}
    common = {"labels": labels, "ownerReferences": build_owner_references(owners[-1])}
    return owners + [
        build_pod(f"{name}-{index}", node_name, pod_spec, **common) for index, node_name in enumerate(nodes)
    ]


def build_pdb(app, expected, allowed=0, healthy=None, name=None, **limit):
    healthy = expected if healthy is None else healthy
    status = {"expectedPods": expected, "currentHealthy": healthy, "disruptionsAllowed": allowed}
    status["desiredHealthy"] = healthy - allowed if allowed else expected
    spec = {"selector": {"matchLabels": {"app": app}}, **limit}
    return build_object("PodDisruptionBudget", name or app, spec, {"observedGeneration": 1, **status})


def build_service(app, name=None, selector=None, **spec):
    return build_object("Service", name or app, {"selector": selector or {"app": app}, "type": "ClusterIP", **spec})


def build_requests_spec(**requests):
    return {"containers": [{"name": "app", "resources": {"requests": requests}}]}


def build_volume_spec(source, **mount):
    containers = [{"name": "app", "volumeMounts": [{"name": "data", "mountPath": "/data", **mount}]}]
    return {"volumes": [{"name": "data", **source}], "containers": containers}


def make_unready(sample, **container):
    statuses = [{"name": "app", "ready": False, **container}]
    sample["status"] = {"phase": "Running", "conditions": [], "containerStatuses": statuses}
    return sample


def build_snapshot(objects):
    nodes = (
        [] if any(obj["kind"] == "Node" for obj in objects) else [build_node(f"node-{number}") for number in (1, 2, 3)]
    )
    return Snapshot(map(trim_object, [*nodes, *objects]), map(ReadRequest, _KINDS))


def build_policy(**options):
    """Build a Policy. Pass consents by option name, as patterns or as True."""
    values = {consent: options.pop(consent.value, ()) for consent in Consent}
    consents = {consent: ("*/*",) if value is True else value for consent, value in values.items() if value}
    return Policy(consents=consents, **options)


def plan_node(*objects, **options):
    """Return the decisions for node-1. The default cluster has three large nodes."""
    return plan_drain(build_snapshot(objects), build_policy(**options), [[DRAINED_NODE]])


def plan_verdicts(*objects, **options):
    return [decision.verdict.value for decision in plan_node(*objects, **options)]
