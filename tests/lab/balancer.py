"""A simulated cloud load balancer: haproxy in front of a kube-proxy on each node.

Health checks detect a node's pods, and a controller detects the exclusion label. Both react after `lag` seconds.
"""

from __future__ import annotations

import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from . import debian
from .api import Json
from .local import network
from .traffic import Traffic, send_traffic, wait_for_responses
from .waiting import wait_until

if TYPE_CHECKING:
    from .cluster import Cluster

EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
PROXY_HEALTH_PORT = 10256


@contextmanager
def send_balanced_traffic(cluster: Cluster, namespace: str, name: str, lag: int, rate: int) -> Iterator[Traffic]:
    """Send requests to a Service of type LoadBalancer from outside."""
    service, addresses = cluster.get("service", name, namespace), {name: network.HUB}
    with ExitStack() as stack:
        for node in cluster.nodes:
            stack.enter_context(_run_kube_proxy(cluster, node))
        stack.enter_context(_run_haproxy(cluster, service["spec"], lag))
        is_local = "healthCheckNodePort" in service["spec"]
        serving = set(cluster.list_ready_pod_nodes(namespace, name) if is_local else cluster.nodes)
        wait_until(
            lambda: _list_active_backends(cluster) == serving, 60, "the balancer's health checks", ignore=(OSError,)
        )
        wait_for_responses(cluster, addresses)
        stop = threading.Event()
        controller = stack.enter_context(ThreadPoolExecutor(1)).submit(_sync_exclusion_labels, cluster, lag, stop)
        stack.callback(controller.result)
        stack.callback(stop.set)
        yield stack.enter_context(send_traffic(cluster, addresses, rate))


@contextmanager
def _run_kube_proxy(cluster: Cluster, node: str) -> Iterator[None]:
    directory = cluster.provider.get_node_directory(node)
    config = json.loads((cluster.directory / "proxy.json").read_text())
    (directory / "proxy.json").write_text(json.dumps({**config, "hostnameOverride": node}))
    service = directory / "services/kube-proxy"
    command = f"{cluster.provider.bin}/kube-proxy --config /var/lib/lab/proxy.json"
    service.write_text(f"echo $$ >/run/kube-proxy.pid; PATH=$PATH:/usr/sbin exec {command}\n")
    cluster.run_ssh(node, "sh /var/lib/lab/services/kube-proxy >/var/log/kube-proxy.log 2>&1 &")
    try:
        yield
    finally:
        service.unlink()
        cluster.run_ssh(node, "kill -9 $(cat /run/kube-proxy.pid); /usr/sbin/nft flush ruleset")


@contextmanager
def _run_haproxy(cluster: Cluster, spec: Json, lag: int) -> Iterator[None]:
    checks = f"check port {spec.get('healthCheckNodePort', PROXY_HEALTH_PORT)} inter 1s rise {lag} fall {lag}"
    lines = [
        *("global", f"stats socket {cluster.directory}/haproxy.sock level admin", "maxconn 1000"),
        *("defaults", "mode tcp", "retries 0", *(f"timeout {phase} 5s" for phase in ("connect", "client", "server"))),
        *("listen nodes", f"bind {network.HUB}:80", "option httpchk GET /healthz"),
        *(
            f"server {node} {network.get_node_address(node)}:{spec['ports'][0]['nodePort']} {checks}"
            for node in cluster.nodes
        ),
    ]
    config = cluster.directory / "haproxy.cfg"
    config.write_text("\n".join(lines) + "\n")
    command = [
        "setpriv",
        "--pdeathsig",
        "KILL",
        *cluster.provider.build_network_prefix(),
        debian.HAPROXY.get_program("haproxy"),
        "-q",
        "-db",
        "-f",
        config,
    ]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


def _query_haproxy(cluster: Cluster, command: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(cluster.directory / "haproxy.sock"))
        connection.sendall(f"{command}\n".encode())
        with connection.makefile() as response:
            return response.read()


def _list_active_backends(cluster: Cluster) -> set[str]:
    rows = [
        line.split(",") for line in _query_haproxy(cluster, "show stat").splitlines() if line.startswith("nodes,node-")
    ]
    return (
        {row[1] for row in rows if row[17].startswith("UP") and row[36] == "L7OK"} if _are_all_checked(rows) else set()
    )


def _are_all_checked(rows: list[list[str]]) -> bool:
    """Return whether every server was checked. haproxy reports a server as up before its first check."""
    return all(row[17] in ("UP", "DOWN") for row in rows)


def _sync_exclusion_labels(cluster: Cluster, lag: int, stop: threading.Event) -> None:
    excluded: set[str] = set()
    scheduled_commands: list[tuple[float, str]] = []
    while not stop.wait(0.2):
        labeled_nodes = {node["metadata"]["name"] for node in cluster.list("node", labels=EXCLUSION)}
        for node in labeled_nodes ^ excluded:
            scheduled_commands.append(
                (time.monotonic() + lag, f"set server nodes/{node} weight {0 if node in labeled_nodes else 1}")
            )
        excluded = labeled_nodes
        while scheduled_commands and scheduled_commands[0][0] <= time.monotonic():
            _query_haproxy(cluster, scheduled_commands.pop(0)[1])
