"""Detects the ResourceClaims that bind a pod's replacement to a draining node."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._kube.resources import RESOURCE_CLAIMS
from ..._objects import Obj, get_name, get_namespace
from ..scheduling.node_filters import matches_node_selector

if TYPE_CHECKING:
    from collections.abc import Collection

    from ..._cluster.snapshot import Snapshot


def list_named_claims(pod: Obj) -> list[str]:
    """Return the ResourceClaims that `pod` shares with its replacement. Claims from a template are not shared."""
    return [
        claim["resourceClaimName"] for claim in pod["spec"].get("resourceClaims", ()) if "resourceClaimName" in claim
    ]


def find_node_bound_claim(snapshot: Snapshot, pod: Obj, draining_nodes: Collection[str]) -> str | None:
    """Return the name of a shared claim whose devices no other node can use until `pod` has released them.

    An unreadable claim counts as node-bound, because most devices are local to a node.
    """
    for name in list_named_claims(pod):
        snapshot.list_in_namespace(RESOURCE_CLAIMS.kind, get_namespace(pod))
        claim = snapshot.get(RESOURCE_CLAIMS.kind, get_namespace(pod), name)
        other_nodes = (node for node in snapshot.list_all("Node") if get_name(node) not in draining_nodes)
        if claim is None or not any(
            matches_node_selector(node, claim["derived"]["node_selector"]) for node in other_nodes
        ):
            return name
    return None
