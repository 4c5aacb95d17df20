"""An account that can plan and nothing else."""

RBAC = "rbac.authorization.k8s.io"


def create_read_only_kubeconfig(cluster, namespace):
    """Return a kubeconfig that may get and list the objects that a plan reads: no Lease, Secret or ConfigMap."""
    resources = [
        *("nodes", "namespaces", "pods", "services", "persistentvolumeclaims", "persistentvolumes", "resourcequotas"),
        *("deployments", "replicasets", "statefulsets", "daemonsets", "jobs", "poddisruptionbudgets"),
        *("horizontalpodautoscalers", "networkpolicies", "csidrivers"),
    ]
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": namespace}}
    rules = [{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]
    cluster.create({**common, "kind": "ClusterRole", "rules": rules})
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": namespace}
    subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": namespace}]
    cluster.create({**common, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects})
    return cluster.create_kubeconfig(namespace, "reader")
