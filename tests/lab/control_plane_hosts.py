"""Makes nodes look like control-plane hosts whose API server cannot be reached from the controller."""

import base64
import os
import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from . import credentials
from .cluster import Cluster
from .local.network import HUB
from .runner import Run
from .waiting import wait_until

K3S_KUBECONFIG = "/etc/rancher/k3s/k3s.yaml"
USER = "kubeconfig-host-admin"
# Makes a run fail if it reads a kubeconfig on the controller.
NO_KUBECONFIG = {"K8S_AUTH_KUBECONFIG": "/no/kubeconfig/on/the/controller"}


class ControlPlaneHosts(ExitStack):
    """Each host's API server is a TCP relay to the lab's one API server, and ends when the host reboots."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster
        cluster.provider.get_ssh_variables(cluster.nodes[0])  # Skips the test on a provider without SSH.
        # The port stays bound on the controller, so a direct connection to the kubeconfig's server is refused.
        reservation = self.enter_context(socket.socket())
        reservation.bind(("127.0.0.1", 0))
        self.port = reservation.getsockname()[1]
        self.api_port = urlsplit(cluster.server).port
        self.certificate, self.key = credentials.create_client_certificate(cluster.directory, USER)
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
        binding = {"metadata": {"name": USER}, "roleRef": role, "subjects": [{"kind": "User", "name": USER}]}
        cluster.create({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", **binding})

    @property
    def secret_values(self) -> list[str]:
        """Parts of the client key as they appear in its PEM form, in a kubeconfig, and in an encoded kubeconfig."""
        return [self.key.splitlines()[1], _encode(self.key)[60:120], _encode(self._build_kubeconfig())[-600:-540]]

    def add_host(self, node: str, path: str = K3S_KUBECONFIG, *, ca_bundle: str = "") -> None:
        """Write the kubeconfig `path` on `node`, and start its API server now and at each boot."""
        self.write_file(node, path, self._build_kubeconfig(ca_bundle))
        relay = f"socat TCP-LISTEN:{{}},fork,reuseaddr,nodelay,backlog=128 TCP:{HUB}:{self.api_port},nodelay"
        self.add_service(node, "api", f"{relay.format(self.port)} &\n{relay.format(self.api_port)}", self.port)

    def write_file(self, node: str, path: str, content: str) -> None:
        """Write a file that only root can read, until this object is closed."""
        script = f"umask 077; mkdir -p {os.path.dirname(path)}; printf %s {shlex.quote(content)} >{path}"
        self._cluster.run_ssh(node, script)
        self.callback(self._run_cleanup, node, f"rm -f {path}")

    def add_service(self, node: str, name: str, script: str, port: int) -> None:
        """Run `script`, which listens on `port`, now and at each boot of `node`."""
        path = self._get_service_path(node, name)
        # A session of its own lets stop_service end all its processes by their group ID.
        path.write_text(f"exec setsid sh -c {shlex.quote(f'echo $$ >/run/{name}.pid; {script}')}\n")
        self.callback(self._run_cleanup, node, f"kill -KILL -$(cat /run/{name}.pid) || true")
        self.callback(path.unlink, missing_ok=True)
        self.start_service(node, name, port)

    def start_service(self, node: str, name: str, port: int) -> None:
        probe = f"socat -u /dev/null TCP:127.0.0.1:{port} 2>/dev/null"
        self._cluster.run_ssh(
            node,
            f"sh /var/lib/lab/services/{name} >/dev/null 2>&1 & "
            f"for _ in $(seq 300); do {probe} && exit; sleep 0.1; done; false",
        )

    def stop_service(self, node: str, name: str, signal_name: str = "KILL") -> None:
        self._cluster.run_ssh(node, f"kill -{signal_name} -$(cat /run/{name}.pid)")

    @contextmanager
    def disable_at_boot(self, node: str, name: str) -> Iterator[None]:
        path = self._get_service_path(node, name)
        script = path.read_text()
        path.write_text("")
        try:
            yield
        finally:
            path.write_text(script)

    def _build_kubeconfig(self, ca_bundle: str = "") -> str:
        user = {"client-certificate-data": _encode(self.certificate), "client-key-data": _encode(self.key)}
        server, path = f"https://127.0.0.1:{self.port}", self._cluster.directory / f"kubeconfig-{self.port}"
        content = credentials.write_kubeconfig(path, server, ca_bundle or self._cluster.ca_bundle, user).read_text()
        path.unlink()
        return content

    def _get_service_path(self, node: str, name: str) -> Path:
        return self._cluster.provider.get_node_directory(node) / "services" / name

    def _run_cleanup(self, node: str, command: str) -> None:
        """Retry `command`, since a failed test may leave the node off or in a reboot."""
        self._cluster.provider.start(node)
        wait_until(
            lambda: self._cluster.run_ssh(node, f"{command}; echo done"), 60, ignore=(subprocess.CalledProcessError,)
        )


def list_tunnel_processes(run: Run) -> list[int]:
    """Return the IDs of the ssh processes that `run` started to forward a socket."""
    process_ids, variable = [], f"HOME={run.directory}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            arguments = (process / "cmdline").read_bytes().split(b"\0")
            is_tunnel = arguments[0] == b"ssh" and b"-L" in arguments
            if is_tunnel and variable in (process / "environ").read_bytes().split(b"\0"):
                process_ids.append(int(process.name))
    return process_ids


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
