"""The interface that tests use to control a running lab."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from . import audit, credentials, deploying, resetting, traffic, webhook
from .api import Api, ApiError, Json, Objects, is_ready
from .apps import App
from .kind import Kind
from .local.provider import Local
from .machines import Machines
from .provider import LabSpec, Provider
from .runner import Ansible
from .waiting import wait_until

PROVIDERS: dict[str, type[Provider]] = {"local": Local, "kind": Kind}


def choose_provider(nodes: int = 3) -> str:
    supports_local = sys.platform == "linux" and (os.geteuid() == 0 or not nodes)
    return os.environ.get("LAB_PROVIDER") or ("local" if supports_local else "kind")


class Cluster(Machines):
    """A running lab. As a context manager, it destroys the lab on exit."""

    def __init__(self, provider: Provider) -> None:
        super().__init__(provider)
        self.kubeconfig = self.directory / "kubeconfig"
        self.image = provider.image

    @classmethod
    def launch(
        cls,
        nodes: int = 3,
        *,
        controllers: bool = True,
        ssh: bool = True,
        directory: Path | None = None,
        detach: bool = False,
    ) -> Cluster:
        """Start a lab. With `nodes=0`, run only etcd, the API server and, if `controllers`, the controller manager.

        With `ssh=False`, the nodes run no sshd.
        """
        if directory:
            directory.mkdir(mode=0o700, parents=True)
        directory = Path(directory or tempfile.mkdtemp(prefix="lab-")).resolve()
        spec = LabSpec(choose_provider(nodes), nodes, controllers, ssh)
        (directory / "shape.json").write_text(json.dumps(asdict(spec)))
        (directory / "audit").mkdir()
        (directory / "audit/policy.json").write_text(json.dumps(audit.POLICY))
        provider = PROVIDERS[spec.provider](directory, spec)
        try:
            provider.launch(detach)
            cluster = cls(provider)
            wait_until(cluster._is_up, 180, "the cluster to be ready")
            (directory / "baseline.json").write_text(json.dumps(resetting.capture_baseline(cluster)))
        except BaseException:
            for log in sorted(directory.glob("*.log")):
                print(f"--- {log.name}", *log.read_text().splitlines()[-8:], sep="\n", file=sys.stderr)
            provider.destroy()
            raise
        return cluster

    @classmethod
    def attach(cls, directory: Path | str) -> Cluster:
        directory = Path(directory).resolve()
        spec = LabSpec(**json.loads((directory / "shape.json").read_text()))
        return cls(PROVIDERS[spec.provider](directory, spec))

    def destroy(self) -> None:
        self.provider.destroy()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def reset(self) -> None:
        """Delete test objects, restart stopped processes, and restore the node state."""
        resetting.reset(self, json.loads((self.directory / "baseline.json").read_text()))

    def run_kubectl(self, *arguments: str, check: bool = True, stdin: str = "", timeout: float = 300) -> str:
        """Run kubectl and return its stdout. With `check=False`, append its stderr."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl-cache'}"]
        command = [self.provider.bin / "kubectl", *options, *arguments]
        process = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout, check=False)
        if check and process.returncode:
            raise RuntimeError(f"kubectl {' '.join(arguments)}: {process.stderr}")
        return process.stdout if check else process.stdout + process.stderr

    def create_namespace(self, name: str = "") -> str:
        """Create the namespace if missing, and wait until it accepts pods. Generate `name` if it is empty."""
        name = name or f"test-{secrets.token_hex(3)}"
        wait_until(lambda: "deletionTimestamp" not in (self.find("ns", name) or {}).get("metadata", {}), 120, name)
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        if self.provider.spec.controllers:
            wait_until(lambda: self.find("sa", "default", name), 60, "the default ServiceAccount", interval=0.02)
        return name

    def deploy(self, namespace: str, *apps: App, wait: bool = True, timeout: float = 120) -> None:
        """Create the apps together, and wait until all are Ready and respond through their Services."""
        deploying.deploy(self, [(app.namespace or namespace, app) for app in apps], wait, timeout)

    def add_static_pod(self, node: str, namespace: str, app: App) -> str:
        """Run `app` as a static pod on `node`. Return the name of the mirror pod once it is Ready."""
        pod = replace(app, kind="Pod").build_manifests(self.image)[0]
        pod["metadata"]["namespace"] = namespace
        (self.provider.get_node_directory(node) / f"static-pods/{app.name}.json").write_text(json.dumps(pod))
        name = f"{app.name}-{node}"
        wait_until(lambda: is_ready(self.get("pod", name, namespace)), 60, name, ignore=(ApiError,))
        return name

    def list_pods(self, namespace: str | None = None, app: str | None = None, *, node: str | None = None) -> Objects:
        return self.list("pod", namespace, labels=app and f"app={app}", fields=node and f"spec.nodeName={node}")

    def list_ready_pod_nodes(self, namespace: str, app: str) -> list[str]:
        """Return the node name of each Ready pod of `app`, sorted."""
        return sorted(pod["spec"]["nodeName"] for pod in self.list_pods(namespace, app) if is_ready(pod))

    def send_traffic(
        self, namespace: str, *services: str, rate: int = traffic.RATE
    ) -> AbstractContextManager[traffic.Traffic]:
        """Send requests to the Services ("name" or "namespace/name"), by default all in the namespace."""
        return traffic.send_traffic(self, traffic.get_cluster_ips(self, namespace, services), rate)

    @contextmanager
    def track_min_ready(self, namespace: str) -> Iterator[dict[str, int]]:
        """Yield the minimum Ready pod count of each app, sampled ten times a second."""
        apps = {pod["metadata"]["labels"]["app"] for pod in self.list_pods(namespace)}
        min_ready, stop = dict.fromkeys(apps, sys.maxsize), threading.Event()

        def sample_ready_counts() -> None:
            while not stop.wait(0.1):
                ready = Counter(pod["metadata"]["labels"]["app"] for pod in self.list_pods(namespace) if is_ready(pod))
                min_ready.update({app: min(min_ready[app], ready[app]) for app in apps})

        with ThreadPoolExecutor(1) as executor:
            sampler = executor.submit(sample_ready_counts)
            try:
                yield min_ready
            finally:
                stop.set()
        sampler.result()

    def start_audit(self) -> audit.Audit:
        """Return a view of the requests that the API server receives from now on."""
        return audit.Audit(self.directory / "audit/audit.log")

    def create_runner(self) -> Ansible:
        """Create an Ansible runner with a new working directory."""
        return Ansible(self.kubeconfig, Path(tempfile.mkdtemp(prefix="run-", dir=self.directory)))

    def create_token(self, namespace: str, account: str, seconds: int = 3600) -> str:
        """Return a token for the ServiceAccount `account`, which is created if missing."""
        if not self.find("sa", account, namespace):
            self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}, namespace)
        path = self.build_path("sa", account, namespace, "token")
        return self.request("POST", path, {"spec": {"expirationSeconds": seconds}})["status"]["token"]

    def create_kubeconfig(self, namespace: str, account: str) -> Path:
        server, ca_data, _ = credentials.read_kubeconfig(self.kubeconfig)
        path = self.directory / f"kubeconfig-{namespace}-{account}"
        return credentials.write_kubeconfig(path, server, ca_data, {"token": self.create_token(namespace, account)})

    @property
    def ca_bundle(self) -> str:
        """The lab's CA in base64. On the local provider the API server also trusts it for client certificates."""
        return credentials.encode_ca_bundle(self.directory)

    def install_webhook(
        self,
        validator: webhook.Validator,
        resource: str = "pods/eviction",
        operation: str = "CREATE",
        name: str = "webhook.lab.invalid",
    ) -> AbstractContextManager[None]:
        return webhook.install_webhook(self, validator, resource, operation, name)

    def get_ownership_graph(self, uid: str | None = None) -> str:
        """Return the garbage collector's graph as DOT, limited to the part connected to `uid` if given."""
        manager = Api(self.kubeconfig)
        manager.server = self.provider.get_controller_manager_url()
        return manager.request("GET", "/debug/controllers/garbage-collector-controller/graph", uid=uid)

    def _is_up(self) -> Json | bool | None:
        nodes = [self.find("node", name) for name in self.nodes]
        if not all(node and is_ready(node) and not node["spec"].get("taints") for node in nodes):
            return False
        if self.provider.spec.controllers and not self.find("sa", "default", "default"):
            return False
        return self.find("service", "kubernetes", "default")
