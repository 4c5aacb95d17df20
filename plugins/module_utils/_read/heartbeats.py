"""Detects stale kubelet heartbeats. A node that lost power stays Ready for up to a minute."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from .._kube.errors import Forbidden
from .._kube.resources import LEASES
from .._objects import Obj, get_last_write_time, get_name, get_nested, is_ready

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._kube.client import Client

NAMESPACE = "kube-node-lease"
_TOLERANCE_SECONDS = 3
_RECHECK_SECONDS = 2


def _is_overdue(client: Client, lease: Obj) -> bool:
    interval = get_nested(lease, "spec", "leaseDurationSeconds", default=40) / 4  # The kubelet's renewal interval.
    return bool(client.get_cluster_time() - get_last_write_time(lease) > interval + _TOLERANCE_SECONDS)


def has_stale_heartbeat(client: Client, node: str) -> bool:
    """Return whether the Lease of `node` is overdue. Return False if it is missing or RBAC denies reading it."""
    with suppress(Forbidden):
        lease = client.find(LEASES, node, NAMESPACE)
        return lease is not None and _is_overdue(client, lease)
    return False


def find_stale_heartbeat_nodes(client: Client, nodes: Iterable[Obj]) -> set[str] | None:
    """Return the names of the Ready `nodes` with an overdue Lease, or None if RBAC denies listing Leases."""

    def list_overdue_nodes() -> set[str]:
        listing = client.list(LEASES, NAMESPACE, transform=lambda lease: lease if _is_overdue(client, lease) else None)
        return set(map(get_name, listing.items))

    try:
        stale_nodes = list_overdue_nodes() & {get_name(node) for node in nodes if is_ready(node)}
        if stale_nodes:  # After an API server outage every Lease is briefly overdue, so check again.
            client.sleep(_RECHECK_SECONDS)
            stale_nodes &= list_overdue_nodes()
    except Forbidden:
        return None
    return stale_nodes
