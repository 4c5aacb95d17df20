"""Fills an API server with a large cluster's objects. Nothing runs them, so their status is written too."""

from concurrent.futures import ThreadPoolExecutor

from tests.lab import App

# Thirty Deployments with three hundred pods in each namespace, and thirty pods on each node.
REPLICAS = [1] * 10 + [2] * 5 + [3] * 5 + [10] * 5 + [43] * 5
NODES_PER_NAMESPACE = 10
BUSY_NODE = "node-0"  # With 110 pods.
TIME = "2026-01-01T00:00:00Z"
CONTAINER = {
    "env": [{"name": f"SETTING_{number}", "value": "v" * 24} for number in range(10)],
    "ports": [{"name": "http", "containerPort": 8080}],
    "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
}


def _build_owned_object(kind, name, owner, labels, spec):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: owner["metadata"][key] for key in ("name", "uid")
    }
    metadata = {"name": name, "labels": labels, "ownerReferences": [{**reference, "controller": True}]}
    return {"apiVersion": "v1" if kind == "Pod" else "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _build_running_status(number):
    condition_types = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": "app",
        "ready": True,
        "restartCount": 0,
        "image": "lab.invalid/app:1",
        "imageID": "sha256:" + "a" * 64,
    }
    return {
        "phase": "Running",
        "podIP": f"198.19.{number // 250}.{number % 250 + 1}",
        "startTime": TIME,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": TIME} for kind in condition_types],
        "containerStatuses": [
            {**container, "containerID": "containerd://" + "b" * 64, "state": {"running": {"startedAt": TIME}}}
        ],
    }


def _add_app(cluster, namespace, name, nodes):
    def create(obj, status):
        created = cluster.create(obj, namespace, manager="helm")
        cluster.patch(obj["kind"], obj["metadata"]["name"], {"status": status}, namespace, subresource="status")
        return created

    size = len(nodes)
    app = App(
        name,
        replicas=size,
        pdb={"maxUnavailable": 1},
        container=CONTAINER,
        labels={"team": namespace, "version": "1.2"},
    )
    workload, service, pdb = app.build_manifests("lab.invalid/app:1")
    service["spec"]["clusterIP"] = "None"
    cluster.create(service, namespace)
    healthy = {"currentHealthy": size, "desiredHealthy": size - 1, "expectedPods": size, "disruptionsAllowed": 1}
    create(pdb, {"observedGeneration": 1, **healthy})
    counts = {"observedGeneration": 1, "replicas": size, "readyReplicas": size, "availableReplicas": size}
    deployment = create(workload, {**counts, "updatedReplicas": size})
    template = workload["spec"]["template"]
    labels = {**template["metadata"]["labels"], "pod-template-hash": "5d8f7c"}
    spec = {
        "replicas": size,
        "selector": {"matchLabels": labels},
        "template": {**template, "metadata": {"labels": labels}},
    }
    replica_set = create(_build_owned_object("ReplicaSet", f"{name}-5d8f7c", deployment, labels, spec), counts)
    for number, node in enumerate(nodes):
        pod = _build_owned_object(
            "Pod", f"{name}-5d8f7c-{number}", replica_set, labels, {**template["spec"], "nodeName": node}
        )
        create(pod, _build_running_status(number))


def populate_cluster(cluster, first, last):
    """Add the namespaces numbered from `first` up to `last`, with their nodes. Only the first ten use BUSY_NODE."""
    nodes = [f"node-{number}" for number in range(first * NODES_PER_NAMESPACE, last * NODES_PER_NAMESPACE)]
    other_nodes = [node for node in nodes if node != BUSY_NODE]
    apps, pod_count = [], 0
    for team in range(first, last):
        for index, size in enumerate(REPLICAS):
            pod_nodes = [other_nodes[(pod_count + replica) % len(other_nodes)] for replica in range(size)]
            pod_count += size
            if team < 10 and (index % 3 == 0 or index == 1):
                pod_nodes[0] = BUSY_NODE
            apps.append((f"team-{team}", f"app-{index}", pod_nodes))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cluster.add_fake_node, nodes))
        list(
            pool.map(
                lambda team: cluster.create_token(cluster.create_namespace(f"team-{team}"), "default"),
                range(first, last),
            )
        )
        list(pool.map(lambda app: _add_app(cluster, *app), apps))
    for team in range(first, min(last, 34)):  # About a thousand Deployments to blame.
        for index in range(len(REPLICAS) if team < 33 else 10):
            cluster.patch("deployment", f"app-{index}", {"metadata": {"labels": {"blamed": "yes"}}}, f"team-{team}")
