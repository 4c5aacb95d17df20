"""Manifests of the test app: nginx or Python's HTTP server, with no preStop hook, under any kind of controller."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .api import Json, Objects, merge_recursively

PORT = 8080
API_VERSIONS = {"Pod": "v1", "ReplicationController": "v1", "Job": "batch/v1"}
START = """\
trap 'sleep $LINGER; exit 0' TERM
hostname >/tmp/index.html
case " ${READY_ON-$NODE} " in *" $NODE "*) : >/tmp/ready ;; esac
sleep $STARTUP & wait
"""
NGINX = f"""\
echo 'user root; pid /tmp/pid; daemon off; events {{}}
http {{ access_log off; server {{ listen {PORT}; root /tmp; }} }}' >/tmp/nginx.conf
[ $LINGER = 0 ] && exec nginx -e stderr -c /tmp/nginx.conf
nginx -e stderr -c /tmp/nginx.conf & wait
"""
# As PID 1, Python would ignore SIGTERM, so the shell acts as the init process.
PYTHON = f"python3 -m http.server -d /tmp {PORT} 2>/dev/null & wait"
SERVERS = {"nginx": NGINX, "python": PYTHON}


@dataclass(frozen=True)
class App:
    """A workload with its Service and PDB, all called `name`. Its pods have the label `app: <name>`."""

    name: str
    on: str | Sequence[str] = ()  # Nodes of the initial pods, round-robin. The template is not pinned.
    replicas: int = 1
    kind: str = "Deployment"  # Or StatefulSet, DaemonSet, ReplicaSet, ReplicationController, Job, Pod.
    namespace: str | None = None  # Overrides the namespace passed to `deploy`. Created if missing.
    pdb: Json | None = None  # {"minAvailable": 1}
    startup: float = 0  # Seconds before it listens.
    server: str = "nginx"  # Or python.
    linger: float = 0  # Seconds that it keeps serving after SIGTERM.
    pre_stop: int = 0  # Seconds that a preStop hook sleeps.
    probe: bool = True
    ready_on: Sequence[str] | None = None  # On other nodes the pod runs but never becomes Ready.
    strategy: str | Json | None = None  # "Recreate", or {"maxSurge": 0, "maxUnavailable": 1}
    service: bool | Json = True  # A dict is merged over the Service's spec.
    annotations: dict[str, str] = field(default_factory=dict)  # Of the workload.
    labels: dict[str, str] = field(default_factory=dict)  # Of the workload and its pods.
    pod_annotations: dict[str, str] = field(default_factory=dict)
    container: Json = field(default_factory=dict)  # These three are merged over the defaults.
    pod_spec: Json = field(default_factory=dict)
    spec: Json = field(default_factory=dict)
    manager: str | None = None  # Create it by server-side apply under this field manager.

    @property
    def initial_nodes(self) -> list[str]:
        """The node of each initial pod. Empty if the scheduler chooses."""
        nodes = [self.on] if isinstance(self.on, str) else self.on
        return [nodes[index % len(nodes)] for index in range(self.replicas)] if nodes else []

    def build_manifests(self, image: str) -> Objects:
        """Return the manifests of the workload, its Service and its PDB, in that order."""
        selector = {"app": self.name}
        manifests = [self._build_workload(image)]
        if self.service:
            ports = [{"port": 80, "targetPort": PORT}]
            overrides = self.service if isinstance(self.service, dict) else {}
            manifests.append(
                self._build_object(
                    "v1", "Service", merge_recursively({"selector": selector, "ports": ports}, overrides)
                )
            )
        if self.pdb is not None:
            pdb_spec = {"selector": {"matchLabels": selector}, **self.pdb}
            manifests.append(self._build_object("policy/v1", "PodDisruptionBudget", pdb_spec))
        return manifests

    def _build_object(self, api_version: str, kind: str, spec: Json, **metadata: Json) -> Json:
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name, **metadata}, "spec": spec}

    def _build_workload(self, image: str) -> Json:
        labels = {"app": self.name, **self.labels}
        pod = self._build_pod_spec(image)
        if self.kind == "Pod":
            pod |= {"nodeName": self.initial_nodes[0]} if self.on else {}
            return self._build_object(
                "v1", "Pod", pod, labels=labels, annotations=self.annotations | self.pod_annotations
            )
        template = {"metadata": {"labels": labels, "annotations": self.pod_annotations}, "spec": pod}
        spec = merge_recursively({"template": template, **self._build_controller_spec()}, self.spec)
        api_version = API_VERSIONS.get(self.kind, "apps/v1")
        return self._build_object(api_version, self.kind, spec, labels=labels, annotations=self.annotations)

    def _build_controller_spec(self) -> Json:
        if self.kind == "Job":
            return {"parallelism": self.replicas, "completions": self.replicas}
        selector = {"app": self.name}
        spec: Json = {"selector": selector if self.kind == "ReplicationController" else {"matchLabels": selector}}
        if self.kind != "DaemonSet":
            spec["replicas"] = self.replicas
        if self.kind == "StatefulSet":
            spec |= {"serviceName": self.name, "podManagementPolicy": "Parallel"}
        if self.strategy is not None:
            is_type_name = isinstance(self.strategy, str)
            strategy = (
                {"type": self.strategy} if is_type_name else {"type": "RollingUpdate", "rollingUpdate": self.strategy}
            )
            spec["strategy" if self.kind == "Deployment" else "updateStrategy"] = strategy
        return spec

    def _build_pod_spec(self, image: str) -> Json:
        settings = {"STARTUP": str(self.startup), "LINGER": str(self.linger)}
        if self.ready_on is not None:
            settings["READY_ON"] = self.ready_on if isinstance(self.ready_on, str) else " ".join(self.ready_on)
        container = {
            "name": "app",
            "image": image,
            "command": ["sh", "-c", START + SERVERS[self.server]],
            "env": [
                {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                *({"name": name, "value": value} for name, value in settings.items()),
            ],
        }
        if self.probe:  # The long timeout prevents probe failures on a loaded machine.
            ready = {"path": "/ready", "port": PORT}
            container["readinessProbe"] = {"httpGet": ready, "periodSeconds": 1, "timeoutSeconds": 10}
        if self.pre_stop:
            container["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(self.pre_stop)]}}}
        spec = {
            "containers": [merge_recursively(container, self.container)],
            "restartPolicy": "Never" if self.kind == "Job" else "Always",
            "terminationGracePeriodSeconds": max(30, int(self.linger) + 5),
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        }
        return merge_recursively(spec, self.pod_spec)
