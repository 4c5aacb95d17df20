"""Publishes a node's state as the well-known Node conditions, for other controllers and for alerts."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from .._clock import format_timestamp
from .._kube.errors import ApiError, Forbidden
from .._objects import Obj, get_nested, is_cordoned
from .records import DRAIN_TAINT, NodeRecord, decode_record

if TYPE_CHECKING:
    from .._kube.client import Client

_REASON = "GracefulK8s"  # Identifies our conditions, since other tools set the same types.
_SUBRESOURCE = "nodes/status"
_MAINTENANCE_STAGES = ("draining", "patching", "patched", "rebooting")
_TIMEOUT_SECONDS = 3


def _list_true_types(node: Obj) -> set[str]:
    record = decode_record(NodeRecord, node) or NodeRecord()
    has_taint = any(taint["key"] == DRAIN_TAINT["key"] for taint in get_nested(node, "spec", "taints", default=[]))
    is_true_by_type = {
        "DrainInProgress": has_taint and bool(record.annotations),
        "Drained": record.drained and is_cordoned(node) and not has_taint,
        "MaintenanceInProgress": get_nested(record.progress, "stage") in _MAINTENANCE_STAGES,
    }
    return {condition_type for condition_type, is_true in is_true_by_type.items() if is_true}


def has_stale_condition(node: Obj) -> bool:
    """Return True if a run ended between a change to `node` and the removal of a condition."""
    conditions = get_nested(node, "status", "conditions", default=[])
    return bool({entry["type"] for entry in conditions if entry.get("reason") == _REASON} - _list_true_types(node))


def build_conditions_patch(node: Obj, now: float) -> Obj | None:
    """Return the status patch that makes our conditions match the record of `node`. Others' conditions are kept."""
    current, true_types = get_nested(node, "status", "conditions", default=[]), _list_true_types(node)
    kept = [condition for condition in current if condition.get("reason") != _REASON or condition["type"] in true_types]
    timestamp = format_timestamp(now)
    added = [
        {
            "type": condition_type,
            "status": "True",
            "reason": _REASON,
            "message": "Set by the Ansible collection graceful.k8s",
            "lastHeartbeatTime": timestamp,
            "lastTransitionTime": timestamp,
        }
        for condition_type in sorted(true_types - {condition["type"] for condition in kept})
    ]
    return {"status": {"conditions": kept + added}} if added or kept != current else None


def publish_conditions(client: Client, node: Obj) -> Obj:
    """Update the conditions of `node` and return its latest version. An API error is ignored."""
    if _SUBRESOURCE in client.forbidden_resources:
        return node
    try:
        build_patch = partial(build_conditions_patch, now=client.get_cluster_time())
        return client.with_timeout(_TIMEOUT_SECONDS).update(node, build_patch, "status") or node
    except Forbidden:
        client.forbidden_resources.add(_SUBRESOURCE)
    except ApiError:
        pass
    return node
