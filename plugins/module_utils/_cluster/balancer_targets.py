"""Which nodes the external load balancers use as targets, and which pods must run on such a node."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._objects import Obj, get_labels, get_node_name, is_ready
from .._state.records import NodeRecord, decode_record

if TYPE_CHECKING:
    from .snapshot import Snapshot

EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
# Since Kubernetes 1.34, the label does not exclude the node if it has one of these values.
_FALSE_VALUES = ("0", "f", "F", "false", "FALSE", "False")


def is_excluded(node: Obj) -> bool:
    return get_labels(node).get(EXCLUSION_LABEL, "false") not in _FALSE_VALUES


def is_permanently_excluded(node: Obj) -> bool:
    """Return True if `node` has an exclusion label that a restore does not remove, such as the one kubeadm sets."""
    return is_excluded(node) and EXCLUSION_LABEL not in (decode_record(NodeRecord, node) or NodeRecord()).labels


def is_target(snapshot: Snapshot, node_name: str) -> bool:
    node = snapshot.get_node(node_name)
    return (
        node is not None
        and is_ready(node)
        and not is_excluded(node)
        and node_name not in snapshot.stale_heartbeat_nodes
    )


def is_local_balancer(service: Obj) -> bool:
    """Return True if the load balancer of `service` reaches only the pods that run on its target nodes."""
    spec = service["spec"]
    return bool(spec.get("type") == "LoadBalancer" and spec.get("externalTrafficPolicy") == "Local")


def requires_target_node(snapshot: Snapshot, pod: Obj) -> bool:
    """Return True if a load balancer reaches `pod`, but would not reach a replacement on an excluded node."""
    if not any(map(is_local_balancer, snapshot.find_selecting("Service", pod))):
        return False
    node = snapshot.get_node(get_node_name(pod))
    return node is not None and not is_permanently_excluded(node)
