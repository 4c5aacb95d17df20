"""Asks a control-plane node's own API server whether it is ready, where no static pod shows that."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cycle.node_budget import runs_api_server
from .._objects import Obj, get_name, get_nested, is_static

if TYPE_CHECKING:
    from .._kube.client import Client

_ENDPOINTS_PATH = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
_DEFAULT_PORT = 6443


def check_api_server(client: Client, node: Obj, pods: list[Obj]) -> str:
    """Return why the API server of `node`, which runs `pods`, is not ready. Return "" if it is, or needs no probe.

    k3s and MicroK8s run the API server outside any pod, and the node can be Ready without it.
    """
    has_static_pod = any(is_static(pod) and get_name(pod).startswith("kube-apiserver") for pod in pods)
    if client.probe_api_server is None or has_static_pod or not runs_api_server(node):
        return ""
    addresses = get_nested(node, "status", "addresses", default=[])
    ip_address = next((entry["address"] for entry in addresses if entry["type"] == "InternalIP"), None)
    if ip_address is None:
        return "the Node has no InternalIP"
    # The kubeconfig may have the port of a load balancer.
    ports = client.request("GET", _ENDPOINTS_PATH).get("ports")
    return client.probe_api_server(ip_address, ports[0]["port"] if ports else _DEFAULT_PORT)
