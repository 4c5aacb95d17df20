"""Selects the target nodes and reads their pods."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cluster.trim import trim_object
from .._cycle.node_budget import ControlPlaneFailures, is_control_plane
from .._errors import MaintenanceError, format_name_suggestions
from .._kube.client import map_in_parallel
from .._kube.errors import ApiError
from .._kube.resources import NODES, PODS
from .._objects import Obj, get_name, is_finished, is_ready, is_static
from .._plan.rules.chain import find_skip_reason
from .api_servers import check_api_server
from .heartbeats import has_stale_heartbeat

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from .._kube.client import Client
    from .._plan.policy import Policy

_MAX_SUGGESTIONS = 10


def read_nodes(client: Client) -> dict[str, Obj]:
    return {get_name(node): node for node in client.list(NODES, transform=trim_object).items}


def _list_by_selector(client: Client, selector: str) -> list[Obj]:
    """List the nodes that match `selector`. The API server validates its syntax."""
    try:
        return client.list(NODES, labels=selector, metadata_only=True).items
    except ApiError as error:
        if error.status != 400:
            raise
        raise MaintenanceError(f"selector: {selector!r} is not a label selector: {error}") from None


def select_nodes(
    client: Client, nodes: Mapping[str, Obj], node_names: Sequence[str], selector: str | None
) -> list[str]:
    if node_names and selector:
        raise MaintenanceError("Set either nodes or selector, not both.")
    if selector:
        selected = [get_name(node) for node in _list_by_selector(client, selector) if get_name(node) in nodes]
        if not selected:
            raise MaintenanceError(f"No node on {client.server} matches the selector {selector!r}.")
        return selected
    if unknown := [name for name in node_names if name not in nodes]:
        problems = (
            f"{name!r} on {client.server}.{format_name_suggestions(name, nodes)}" for name in unknown[:_MAX_SUGGESTIONS]
        )
        raise MaintenanceError("\n".join(f"There is no node {problem}" for problem in problems))
    return list(node_names)


def list_pods_on_node(client: Client, node: str) -> list[Obj]:
    """List the untrimmed pods on `node` with a consistent read."""
    return client.list(PODS, fields=f"spec.nodeName={node}").items


def filter_pods_to_drain(client: Client, policy: Policy, pods: list[Obj]) -> list[Obj]:
    """Return the `pods` that must be removed before their node counts as drained."""
    return [pod for pod in pods if not find_skip_reason(pod, policy, client.get_cluster_time())]


def read_control_plane_failures(
    client: Client, nodes: Mapping[str, Obj], batch: Collection[str]
) -> ControlPlaneFailures:
    """Return the components that are not Ready, by control-plane node, if `batch` has a control-plane node.

    A kubelet reports through the load balancer, so its node stays Ready even while its local etcd is down.
    """
    control_plane_nodes = [name for name, node in nodes.items() if is_control_plane(node)]
    if len(control_plane_nodes) < 2 or set(control_plane_nodes).isdisjoint(batch):
        return {}

    def list_failures(name: str) -> list[str]:
        if has_stale_heartbeat(client, name):
            return ["its kubelet"]
        pods = list_pods_on_node(client, name)
        failures = [get_name(pod) for pod in pods if is_static(pod) and not (is_ready(pod) or is_finished(pod))]
        if is_ready(nodes[name]) and (problem := check_api_server(client, nodes[name], pods)):
            failures.append(f"its API server: {problem}")
        return failures

    failure_lists = map_in_parallel(list_failures, control_plane_nodes)
    return {name: failures for name, failures in zip(control_plane_nodes, failure_lists, strict=True) if failures}
