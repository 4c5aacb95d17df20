"""The node budget: which nodes may be unavailable at the same time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from .._objects import Obj, get_labels, is_cordoned, is_ready
from .._state.records import NodeRecord, decode_record
from .._text import format_truncated_list

# For each Ready control-plane node, its unhealthy components: static pods, the kubelet or the API server.
ControlPlaneFailures = Mapping[str, list[str]]

_API_SERVER_LABELS = {
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "controlplane", "master")),
    "node.kubernetes.io/microk8s-controlplane",
}
_CONTROL_PLANE = {*_API_SERVER_LABELS, "node-role.kubernetes.io/etcd"}


def is_control_plane(node: Obj) -> bool:
    return not _CONTROL_PLANE.isdisjoint(get_labels(node))


def runs_api_server(node: Obj) -> bool:
    return not _API_SERVER_LABELS.isdisjoint(get_labels(node))


def is_unavailable(node: Obj) -> bool:
    """Return True if `node` is cordoned or not Ready. The drain taint alone does not count."""
    return is_cordoned(node) or not is_ready(node)


def _is_down(node: Obj) -> bool:
    record = decode_record(NodeRecord, node)
    return not is_ready(node) or bool(record and record.drained and is_cordoned(node))


def describe_unavailable(nodes: Mapping[str, Obj], unavailable: Iterable[str]) -> str:
    return format_truncated_list(
        f"{name} ({'cordoned' if is_ready(nodes[name]) else 'not Ready'})" for name in unavailable
    )


def check_control_plane(
    nodes: Mapping[str, Obj], batch: Collection[str], control_plane_failures: ControlPlaneFailures
) -> str:
    control_planes = [name for name in batch if is_control_plane(nodes[name]) and is_ready(nodes[name])]
    if len(control_planes) > 1:
        return (
            f"{format_truncated_list(control_planes)} are control-plane nodes: only one may be unavailable at a time."
        )
    down = [
        f"{name} ({format_truncated_list(control_plane_failures[name])})"
        if name in control_plane_failures and not _is_down(node)
        else name
        for name, node in (nodes.items() if control_planes else ())
        if name not in control_planes and is_control_plane(node) and (name in control_plane_failures or _is_down(node))
    ]
    return (
        f"The control-plane node {control_planes[0]} cannot be drained while {format_truncated_list(down)} is down."
        if down
        else ""
    )


def check_node_budget(
    nodes: Mapping[str, Obj], batch: Collection[str], limit: int, control_plane_failures: ControlPlaneFailures
) -> str:
    """Return an error if draining `batch` now exceeds `limit` or risks control-plane quorum."""
    if error := check_control_plane(nodes, batch, control_plane_failures):
        return error
    unavailable = [name for name, node in nodes.items() if is_unavailable(node)]
    to_drain = [name for name in batch if not is_unavailable(nodes[name])]
    if to_drain and len(unavailable) + len(to_drain) > limit:
        already = f", counting {describe_unavailable(nodes, unavailable)}" if unavailable else ""
        return (
            f"Draining {format_truncated_list(to_drain)} "
            f"would leave {len(unavailable) + len(to_drain)} nodes unavailable{already}, "
            f"and max_unavailable is {limit}. Raise max_unavailable, or restore the unavailable nodes first."
        )
    return ""
