"""Finds a pod's role labels: those that are set at run time and can move to another pod, such as role=primary."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from .._objects import Obj, get_claim_names, get_labels, get_name, get_nested, get_node_name

if TYPE_CHECKING:
    from .snapshot import Snapshot
    from .workload import Workload

_REVISION_WORDS = frozenset(("hash", "revision"))
_LEADER_WORDS = frozenset(("leader", "primary", "master", "active", "writer", "rw"))
_FOLLOWER_WORDS = frozenset(
    ("follower", "replica", "standby", "secondary", "slave", "passive", "inactive", "backup", "reader", "ro", "sync")
)
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def _split_words(text: str) -> set[str]:
    """Return the words of a label value, or of a label key without its prefix."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text.rpartition("/")[2])}


def is_leader_label(key: str, value: str) -> bool:
    """Return True if the label's words name a leader, as in role=primary or is-active=true."""
    return not _LEADER_WORDS.isdisjoint(_split_words(key if _BOOLEANS.get(value.lower()) else value))


def is_follower_label(key: str, value: str) -> bool:
    """Return True if the label's words name a follower, as in role=replica, standby=true or is-active=false."""
    if (flag := _BOOLEANS.get(value.lower())) is not None:
        return flag != _FOLLOWER_WORDS.isdisjoint(_split_words(key))
    return not (is_leader_label(key, value) or _FOLLOWER_WORDS.isdisjoint(_split_words(value)))


def _is_identity_label(pod: Obj, key: str, value: str) -> bool:
    """Return True if the label is a name, an ordinal or an ID of `pod`, which its replacement gets too."""
    if value in (get_name(pod), get_node_name(pod)) or value.isdigit():
        return True
    return not is_leader_label(key, value) and f"-{value.lower()}-" in f"-{get_name(pod)}-"


def find_role_labels(snapshot: Snapshot, workload: Workload, pod: Obj) -> dict[str, str]:
    """Return the labels of a stateful `pod` that come neither from its template nor from its identity or revision."""
    if workload.kind != "StatefulSet" and (workload.kind in ("Pod", "DaemonSet") or not get_claim_names(pod)):
        return {}
    template_labels = get_nested(workload.obj, "derived", "template_labels")
    # An operator's pod has no known template, so the labels that all its pods share stand in for one.
    references = (
        [template_labels] if template_labels else [get_labels(other) for other in workload.list_active_pods(snapshot)]
    )
    return {
        key: value
        for key, value in get_labels(pod).items()
        if any(labels.get(key) != value for labels in references)
        and _REVISION_WORDS.isdisjoint(_split_words(key))
        and not _is_identity_label(pod, key, value)
    }
