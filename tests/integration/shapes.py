"""Workload shapes and their expected verdicts. test_shapes.py checks drains against them."""

import time
from collections.abc import Callable
from typing import Any

from tests.lab import App, Cluster, is_ready, wait_until
from tests.lab.api import Json

NODE = "node-1"
APART = (NODE, "node-2")
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SetupStep = Callable[[Cluster, str, str], object]  # Takes the cluster, the namespace and the shape's name.


class Shape:
    """An app on the node. `then` is its verdict after the remediation; `stranded` means it cannot be rescheduled."""

    def __init__(
        self,
        name: str,
        verdict: str,
        says: str,
        *,
        then: str = "",
        outage: bool = False,
        stranded: bool = False,
        before: SetupStep | None = None,
        after: SetupStep | None = None,
        **app: Any,
    ) -> None:
        self.name, self.verdict, self.says, self.then = name, verdict, says, then or verdict
        self.outage, self.stranded = outage or then == "downtime", stranded
        self.before, self.after = before, after
        self.app = App(name, **{"on": NODE, **app})


def build_manifest(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def build_node_selector(key: str, *values: str) -> Json:
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]}


def build_volume_options(source: Json, **mount: bool) -> Json:
    return {
        "pod_spec": {"volumes": [{"name": "data", **source}]},
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data", **mount}]},
    }


def build_claim_options(name: str, mode: str, volume: Json | None = None, *, mounted: bool = True) -> Json:
    """By default the volume is a directory on every node, which simulates a network file system."""
    source = volume or {
        "hostPath": {"path": "/tmp"},
        "nodeAffinity": {"required": build_node_selector("kubernetes.io/os", "linux")},
    }

    def create(cluster: Cluster, namespace: str, _name: str) -> None:
        common, size = {"accessModes": [mode], "storageClassName": ""}, {"storage": "1Mi"}
        bound = {**common, **source, "capacity": size, "claimRef": {"namespace": namespace, "name": name}}
        cluster.create(build_manifest("v1", "PersistentVolume", f"{namespace}-{name}", bound))
        claim = {**common, "resources": {"requests": size}, "volumeName": f"{namespace}-{name}"}
        cluster.create(build_manifest("v1", "PersistentVolumeClaim", name, claim), namespace)

        def is_bound() -> bool:
            # After a conflict, binding is retried only after 15 s or when the claim changes.
            retry_patch = {"metadata": {"annotations": {"lab.invalid/nudge": str(time.monotonic())}}}
            return cluster.patch("pvc", name, retry_patch, namespace)["status"]["phase"] == "Bound"

        wait_until(is_bound, what=f"claim {name}", interval=0.5)

    options = build_volume_options({"persistentVolumeClaim": {"claimName": name}})
    return {"before": create, **(options if mounted else {"pod_spec": options["pod_spec"]})}


def build_disk_options(name: str) -> Json:
    """The lab has no CSI driver, and a kubelet waits only for the volumes that a container mounts."""
    return build_claim_options(
        name, "ReadWriteOnce", {"csi": {"driver": "disk.lab.invalid", "volumeHandle": name}}, mounted=False
    )


def build_anti_affinity(app: str, topology_key: str) -> Json:
    term = {"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


def wait_for_pdb_count(cluster: Cluster, namespace: str, name: str, healthy: int) -> None:
    def is_current() -> bool:
        status = cluster.get("pdb", name, namespace)["status"]
        return "observedGeneration" in status and status["currentHealthy"] == healthy

    wait_until(is_current, what=f"PDB {name} to count {healthy} healthy pods")


def pause(cluster: Cluster, namespace: str, name: str) -> None:
    cluster.patch("deploy", name, {"spec": {"paused": True}}, namespace)


def set_operator_owner(kind: str) -> SetupStep:
    def set_owner(cluster: Cluster, namespace: str, name: str) -> None:
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        names = {"kind": "Database", "plural": "databases"}
        spec = {"group": "lab.invalid", "scope": "Namespaced", "names": names, "versions": [version]}
        cluster.apply(
            build_manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "databases.lab.invalid", spec)
        )
        database = {"apiVersion": "lab.invalid/v1", "kind": "Database", "metadata": {"name": name}}
        owner = wait_until(lambda: cluster.apply(database, namespace), what="the CRD", ignore=(Exception,))
        reference = {"apiVersion": "lab.invalid/v1", "kind": "Database", "name": name, "controller": True}
        owners = [{**reference, "uid": owner["metadata"]["uid"]}]
        cluster.patch(kind, name, {"metadata": {"ownerReferences": owners}}, namespace)

    return set_owner


def create_hpa(cluster: Cluster, namespace: str, name: str) -> None:
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 3,
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 120}},
    }
    cluster.create(build_manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec), namespace)


def add_finished_pod(cluster: Cluster, namespace: str, name: str) -> None:
    """Leave a finished pod that the app's PDB counts, as one evicted for node pressure would be."""
    container = {"name": "app", "image": cluster.image, "command": ["sh", "-c", "true"]}
    pod = build_manifest("v1", "Pod", name, {"containers": [container], "restartPolicy": "Never", "nodeName": "node-3"})
    cluster.create({**pod, "metadata": {"name": name, "labels": {"app": name}}}, namespace)
    wait_until(lambda: cluster.get("pod", name, namespace)["status"]["phase"] == "Succeeded", what="a pod to finish")


def start_failing_rollout(cluster: Cluster, namespace: str, name: str) -> None:
    containers = [{"name": "app", "image": "No Such Image"}]
    cluster.patch(
        "deploy", name, {"spec": {"template": {"spec": {"containers": containers}}}}, namespace, strategic=True
    )
    wait_until(lambda: "InvalidImageName" in str(cluster.list_pods(namespace, name)), what="the rollout to stall")


def select_on_hash(cluster: Cluster, namespace: str, name: str) -> None:
    labels = cluster.list_pods(namespace, name)[0]["metadata"]["labels"]
    cluster.patch("service", name, {"spec": {"selector": labels}}, namespace)


def fill_quota(cluster: Cluster, namespace: str, name: str) -> None:
    """Create a quota on ephemeral storage, which only this shape's pods request."""
    cluster.create(
        build_manifest("v1", "ResourceQuota", name, {"hard": {"requests.ephemeral-storage": "1Mi"}}), namespace
    )
    wait_until(lambda: cluster.get("quota", name, namespace)["status"].get("used"), what="the quota to be counted")


def add_pdb(limit: Json, selector: Callable[[str], Json | None], healthy: int) -> SetupStep:
    def create_pdb(cluster: Cluster, namespace: str, name: str) -> None:
        spec = {**limit, "selector": selector(name)}
        cluster.create(build_manifest("policy/v1", "PodDisruptionBudget", f"{name}-too", spec), namespace)
        wait_for_pdb_count(cluster, namespace, f"{name}-too", healthy)

    return create_pdb


def build_expression_selector(name: str) -> Json:
    match_expression = {"key": "app", "operator": "In", "values": [name, "absent"]}
    return {"matchExpressions": [match_expression, {"key": "absent", "operator": "DoesNotExist"}]}


def make_pod_fail(node: str) -> SetupStep:
    def set_invalid_image(cluster: Cluster, namespace: str, name: str) -> None:
        pods = cluster.list_pods(namespace, name)
        pod = next(pod["metadata"]["name"] for pod in pods if pod["spec"]["nodeName"] == node)
        image = {"spec": {"containers": [{"name": "app", "image": "No Such Image"}]}}
        cluster.patch("pod", pod, image, namespace, strategic=True)

        def is_broken() -> bool:
            current_pod = cluster.get("pod", pod, namespace)
            return not is_ready(current_pod) and "InvalidImageName" in str(current_pod["status"])

        wait_until(is_broken, what=f"{pod} to break")
        wait_for_pdb_count(cluster, namespace, name, len(pods) - 1)

    return set_invalid_image


def reserve_host_port(cluster: Cluster, namespace: str, name: str) -> None:
    cluster.deploy(namespace, App(f"{name}-rival", ("node-2", "node-3"), 2, service=False, container=HOST_PORT))


def taint_node_3(cluster: Cluster, _namespace: str, _name: str) -> None:
    cluster.taint("node-3", "lab.invalid/reserved")


HOST_PORT = {"ports": [{"containerPort": 9000, "hostPort": 19000}]}
ONE = {"minAvailable": 1}
NONE_DOWN = {"maxUnavailable": 0}
HANDOFF = {"graceful-drain/strategy": "handoff"}
PAIR = {"replicas": 2, "on": APART}
ONE_DOWN = {"maxUnavailable": 1}  # As a strategy: the rollout tolerates one missing pod, so an eviction is allowed too.
PINNED = {"hostPath": {"path": "/tmp"}, "nodeAffinity": {"required": build_node_selector(HOSTNAME, NODE)}}

OPTIONS = {
    "workload_strategies": {"*/listed-*": "handoff", "*/listed-evict": "evict", "*/insisted": "restart"},
    "exclude_namespaces": ["excluded"],
}

MOVABLE = {
    "strategies": [
        Shape("default-strategy", "restart", "only Ready pod"),
        Shape("unavailable-99-percent", "restart", "only Ready", strategy={"maxSurge": "1%", "maxUnavailable": "99%"}),
        Shape("unavailable-100-percent", "handoff", "stops the old pod first", strategy={"maxUnavailable": "100%"}),
        Shape("unavailable-1", "handoff", "stops the old pod first", strategy={"maxSurge": 1, "maxUnavailable": 1}),
        Shape("paused", "handoff", "its Deployment is paused", after=pause),
        Shape("min-ready-seconds", "handoff", "minReadySeconds adds 3 s", spec={"minReadySeconds": 3}),
        Shape("operator-owned", "handoff", "Database operator-owned owns it", after=set_operator_owner("deploy")),
        Shape("insisted", "restart", "rollout restart", after=set_operator_owner("deploy")),
        Shape("annotated-handoff", "handoff", "the strategy is handoff", annotations=HANDOFF),
        Shape("listed-recreate", "handoff", "is detached", strategy="Recreate"),
        Shape("listed-evict", "evict", "opted out", outage=True),
        Shape("annotated-evict", "evict", "opted out", outage=True, annotations={"graceful-drain/strategy": "evict"}),
        Shape("excluded", "evict", "exclude_namespaces", outage=True, namespace="excluded"),
        Shape(
            "autoscaled",
            "handoff",
            "between 1 and 3 replicas during the drain (stabilization window 120 s)",
            after=create_hpa,
        ),
    ],
    "budgets": [
        Shape("singleton-min-1", "restart", "only Ready pod", pdb=ONE),
        Shape("singleton-min-2", "restart", "only Ready pod", pdb={"minAvailable": 2}),
        Shape("pair-min-1", "evict", "1 Ready pod on other nodes", pdb=ONE, strategy=ONE_DOWN, **PAIR),
        Shape(
            "pair-here-min-half",
            "evict",
            "in steps",
            replicas=2,
            strategy={"maxSurge": 0, **ONE_DOWN},
            pdb={"minAvailable": "50%"},
        ),
        Shape("pair-min-all", "handoff", "never allows", pdb={"minAvailable": "100%"}, **PAIR),
        Shape("pair-here-none-down", "handoff", "never allows", replicas=2, pdb=NONE_DOWN),
        Shape(
            "pair-and-a-finished-pod",
            "handoff",
            "never allows",
            pdb={"minAvailable": 2},
            after=add_finished_pod,
            **PAIR,
        ),
        Shape(
            "pdb-by-expression",
            "handoff",
            "never allows",
            after=add_pdb(NONE_DOWN, build_expression_selector, 2),
            **PAIR,
        ),
        Shape(
            "pdb-of-nothing",
            "handoff",
            "its maxUnavailable requires 2",
            after=add_pdb(NONE_DOWN, lambda _: None, 0),
            **PAIR,
        ),
        Shape(
            "pdb-of-everything",
            "handoff",
            "never allows",
            namespace="guarded",
            after=add_pdb({"maxUnavailable": "0%"}, lambda _: {}, 2),
            **PAIR,
        ),
        Shape(
            "pdb-spent-by-a-broken-pod",
            "handoff",
            "allows no eviction because of 1 failing pod",
            replicas=3,
            on=(NODE, "node-2", "node-3"),
            pdb={"maxUnavailable": 1},
            after=make_pod_fail("node-3"),
        ),
    ],
    "kinds-and-volumes": [
        Shape("pair-here", "handoff", "its maxUnavailable requires 2 Ready pods", replicas=2),
        Shape("stateful-pair", "evict", "on other nodes", kind="StatefulSet", **PAIR),
        Shape("stateful-pair-here", "evict", "in steps", kind="StatefulSet", replicas=2),
        Shape("replica-set-pair", "evict", "on other nodes", kind="ReplicaSet", **PAIR),
        Shape("daemon", "skip", "DaemonSet", kind="DaemonSet", on=(), **build_volume_options({"emptyDir": {}})),
        Shape("job", "evict", "its Job recreates it", kind="Job", service=False, linger=2),
        Shape("shared-claim", "restart", "only Ready pod", **build_claim_options("shared-claim", "ReadWriteMany")),
        Shape(
            "read-only-host-path",
            "restart",
            "only Ready",
            **build_volume_options({"hostPath": {"path": "/tmp"}}, readOnly=True),
        ),
        Shape("anti-affine", "restart", "only Ready pod", pod_spec=build_anti_affinity("anti-affine", HOSTNAME)),
        Shape("free-host-port", "restart", "only Ready pod", container=HOST_PORT),
        Shape(
            "unsafe-to-evict",
            "restart",
            'safe-to-evict: "false"',
            pod_annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        ),
    ],
}

REFUSED = {
    "strategies-and-kinds": [
        Shape("recreate", "downtime", "Recreate forbids a second copy", then="handoff", strategy="Recreate"),
        Shape("surge-0", "downtime", "maxSurge: 0", then="handoff", strategy={"maxSurge": "0%", "maxUnavailable": 1}),
        Shape("stalled-rollout", "blocked", "rollout has stalled", then="restart", after=start_failing_rollout),
        Shape("misspelt", "blocked", "'handof'", then="restart", annotations={"graceful-drain/strategy": "handof"}),
        Shape("service-on-hash", "downtime", "selects on pod-template-hash", then="restart", after=select_on_hash),
        Shape("stateful", "downtime", "a StatefulSet cannot surge", then="downtime", kind="StatefulSet"),
        Shape("replica-set", "downtime", "a ReplicaSet cannot surge", then="downtime", kind="ReplicaSet"),
        Shape("bare", "blocked", "no controller", then="evict", stranded=True, kind="Pod", service=False),
        Shape("bare-and-serving", "blocked", "no controller", then="downtime", stranded=True, kind="Pod"),
        Shape(
            "operator-pod",
            "downtime",
            "a Database cannot surge",
            then="downtime",
            stranded=True,
            kind="Pod",
            after=set_operator_owner("pod"),
        ),
        Shape(
            "do-not-disrupt",
            "blocked",
            "karpenter.sh/do-not-disrupt",
            then="restart",
            pod_annotations={"karpenter.sh/do-not-disrupt": "true"},
        ),
    ],
    "budgets": [
        Shape(
            "two-pdbs-on-one-pod",
            "blocked",
            "/two-pdbs-on-one-pod-too)",
            then="evict",
            pdb=ONE,
            after=add_pdb(ONE, build_expression_selector, 2),
            strategy=ONE_DOWN,
            **PAIR,
        ),
        Shape(
            "pdb-above-replicas",
            "blocked",
            "would not satisfy",
            then="evict",
            pdb={"minAvailable": 3},
            strategy=ONE_DOWN,
            **PAIR,
        ),
        Shape(
            "pdb-with-no-limit", "blocked", "neither minAvailable nor", then="evict", pdb={}, strategy=ONE_DOWN, **PAIR
        ),
        Shape("stateful-none-down", "blocked", "never allows", then="evict", kind="StatefulSet", pdb=NONE_DOWN, **PAIR),
        Shape("stateful-min-1", "blocked", "never allows", then="downtime", kind="StatefulSet", pdb=ONE),
        Shape("recreate-none-down", "blocked", "Recreate", then="handoff", strategy="Recreate", pdb=NONE_DOWN, **PAIR),
        Shape(
            "job-under-pdb", "blocked", "never allows", then="evict", kind="Job", service=False, linger=2, pdb=NONE_DOWN
        ),
    ],
    "volumes": [
        Shape(
            "attachable-rwo-volume",
            "downtime",
            "attaches to one node",
            then="downtime",
            **build_disk_options("attachable"),
        ),
        Shape(
            "pair-on-one-disk",
            "downtime",
            "all 2 Ready pods",
            then="downtime",
            replicas=2,
            **build_disk_options("one-disk"),
        ),
        Shape(
            "once-pod",
            "downtime",
            "ReadWriteOncePod",
            then="downtime",
            **build_claim_options("once-pod", "ReadWriteOncePod"),
        ),
        Shape(
            "once-unattached",
            "downtime",
            "pods on two nodes must not write to it",
            then="handoff",
            **build_claim_options("once", "ReadWriteOnce"),
        ),
        Shape(
            "pinned-volume",
            "downtime",
            "pinned to this node",
            then="downtime",
            stranded=True,
            **build_claim_options("pinned", "ReadWriteOnce", PINNED),
        ),
        Shape(
            "paused-writer",
            "downtime",
            "two copies would write to PVC written",
            then="handoff",
            after=pause,
            **build_claim_options("written", "ReadWriteMany"),
        ),
        Shape("empty-dir", "blocked", "emptyDir", then="restart", **build_volume_options({"emptyDir": {}})),
        Shape(
            "host-path",
            "blocked",
            "/tmp would stay on the node",
            then="restart",
            **build_volume_options({"hostPath": {"path": "/tmp"}}),
        ),
    ],
    "placement": [
        Shape(
            "node-selector",
            "downtime",
            "2 not matching its nodeSelector",
            then="downtime",
            stranded=True,
            pod_spec={"nodeSelector": {HOSTNAME: NODE}},
        ),
        Shape(
            "affinity-and-taint",
            "downtime",
            "1 tainted lab.invalid/reserved",
            then="downtime",
            stranded=True,
            pod_spec={"affinity": {"nodeAffinity": {REQUIRED: build_node_selector(HOSTNAME, NODE, "node-3")}}},
            after=taint_node_3,
        ),
        Shape(
            "anti-affine-everywhere",
            "downtime",
            "excluded by its podAntiAffinity",
            then="downtime",
            pod_spec=build_anti_affinity("anti-affine-everywhere", "kubernetes.io/os"),
        ),
        Shape(
            "host-port-taken",
            "downtime",
            "with its hostPort in use",
            then="downtime",
            stranded=True,
            container=HOST_PORT,
            before=reserve_host_port,
        ),
        Shape(
            "full-quota",
            "downtime",
            "no requests.ephemeral-storage left",
            then="restart",
            container={"resources": {"requests": {"ephemeral-storage": "1Mi"}}},
            after=fill_quota,
        ),
    ],
}
