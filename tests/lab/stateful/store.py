"""What all stateful programs of the lab share: local volumes, Services, and the programs' directory."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..api import Json, is_ready
from ..apps import App
from ..waiting import wait_until
from .programs import install_databases
from .writes import wait_for_writes

if TYPE_CHECKING:
    from ..cluster import Cluster

CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}}
READY_TIMEOUT = 240
# The long timeout prevents probe failures on a loaded machine.
PROBE_TIMING = {"periodSeconds": 2, "timeoutSeconds": 10}


class Store(ABC):
    """A workload that accepts writes at `address`. Its pod number N has its volume on `nodes[N]`."""

    name: str
    protocol: str  # A key of CLIENTS in writer.py.
    address: str  # The ClusterIP of its Service, set by `create`.

    def __init__(self, cluster: Cluster, namespace: str, nodes: Sequence[str]) -> None:
        cluster.provider.build_network_prefix()  # Raises Unsupported unless the nodes share this machine's files.
        self.cluster, self.namespace, self.nodes = cluster, namespace, list(nodes)
        self.programs = install_databases()

    @abstractmethod
    def create(self) -> None:
        """Create the objects, without waiting for the pods."""

    def is_healthy(self) -> bool:
        return sum(map(is_ready, self.cluster.list_pods(self.namespace, self.name))) == len(self.nodes)

    def wait_until_healthy(self) -> None:
        # kubectl fails with a RuntimeError while a program starts.
        wait_until(self.is_healthy, READY_TIMEOUT, f"{self.name} to be healthy", interval=1, ignore=(RuntimeError,))

    def run_in_pod(self, pod: str, *command: str) -> str:
        return self.cluster.run_kubectl("exec", f"--namespace={self.namespace}", pod, "--", *command).strip()

    def list_pod_names(self, selector: str) -> list[str]:
        return [pod["metadata"]["name"] for pod in self.cluster.list("pod", self.namespace, labels=selector)]

    def _create_object(self, api_version: str, kind: str, name: str, **fields: object) -> Json:
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
        return self.cluster.create(manifest, self.namespace)

    def _create_service(self, name: str, ports: Sequence[int], labels: Json, **spec: object) -> str:
        """Create a Service for the pods with `labels`, and return its ClusterIP. The lab has no DNS."""
        spec |= {"selector": {"app": self.name, **labels}, "ports": [{"name": f"p{n}", "port": n} for n in ports]}
        return self._create_object("v1", "Service", name, spec=spec)["spec"]["clusterIP"]

    def _create_volume(self, claim: str, nodes: Sequence[str]) -> None:
        """Create the volume of `claim`. With several `nodes`, it substitutes for a network disk."""
        directory = Path(tempfile.mkdtemp(prefix="volume-", dir=self.cluster.directory))
        directory.chmod(0o777)
        on_nodes = {"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}
        spec = {
            "accessModes": CLAIM_SPEC["accessModes"],
            "capacity": CLAIM_SPEC["resources"]["requests"],
            "claimRef": {"namespace": self.namespace, "name": claim},
            "local": {"path": str(directory)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_nodes]}]}},
        }
        self._create_object("v1", "PersistentVolume", f"{self.namespace}-{claim}", spec=spec)

    def _grant_access(self, *resources: str) -> Json:
        """Create a ServiceAccount that may edit `resources`, and return the fields of a pod that uses it."""
        group, verbs = "rbac.authorization.k8s.io", ["get", "list", "watch", "create", "update", "patch", "delete"]
        self._create_object("v1", "ServiceAccount", self.name)
        rules = [{"apiGroups": [""], "resources": resources, "verbs": verbs}]
        self._create_object(f"{group}/v1", "Role", self.name, rules=rules)
        role = {"apiGroup": group, "kind": "Role", "name": self.name}
        account = {"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}
        self._create_object(f"{group}/v1", "RoleBinding", self.name, roleRef=role, subjects=[account])
        return {"serviceAccountName": self.name, "automountServiceAccountToken": True}

    def _build_container(self, name: str, script: str, variables: Json | None = None, **fields: object) -> Json:
        pod_fields = {"POD_NAME": "metadata.name", "POD_NAMESPACE": "metadata.namespace", "POD_IP": "status.podIP"}
        variables = {"PATH": f"{self.programs}:/bin", **(variables or {})}
        return {
            "name": name,
            "image": self.cluster.image,
            "command": ["sh", "-c", script],
            "env": [
                *({"name": key, "valueFrom": {"fieldRef": {"fieldPath": path}}} for key, path in pod_fields.items()),
                *({"name": key, "value": value} for key, value in variables.items()),
            ],
            "volumeMounts": [
                {"name": "data", "mountPath": "/data"},
                *({"name": key, "mountPath": path, "readOnly": True} for key, path in self._host_paths.items()),
            ],
            **fields,
        }

    @property
    def _host_paths(self) -> dict[str, str]:
        """The programs, which have their own path compiled in, and the C library, of which the image has only part."""
        return {"programs": str(self.programs.parent), "libraries": "/lib"}

    def _build_pod_spec(self, containers: Sequence[Json], *volumes: Json, **fields: object) -> Json:
        host_volumes = [{"name": name, "hostPath": {"path": path}} for name, path in self._host_paths.items()]
        return {"containers": list(containers), "volumes": [*host_volumes, *volumes], **fields}

    def _create_stateful_set(
        self, pod_spec: Json, pdb: Json | None, policy: str = "OrderedReady", labels: Json | None = None
    ) -> None:
        for ordinal, node in enumerate(self.nodes):
            self._create_volume(f"data-{self.name}-{ordinal}", [node])
        claims = [{"metadata": {"name": "data"}, "spec": CLAIM_SPEC}]
        spec = {"podManagementPolicy": policy, "volumeClaimTemplates": claims}
        app = App(
            self.name,
            replicas=len(self.nodes),
            kind="StatefulSet",
            service=False,
            pdb=pdb,
            labels=labels or {},
            pod_spec=pod_spec,
            spec=spec,
        )
        self.cluster.deploy(self.namespace, app, wait=False)


def deploy_stores(*stores: Store) -> None:
    """Create `stores` together, and wait until each replicates and accepts writes through its Service."""
    for store in stores:
        store.create()
    for store in stores:
        store.wait_until_healthy()
    wait_for_writes(*stores)
