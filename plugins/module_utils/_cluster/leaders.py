"""Recognises the leader among a workload's pods, from a switchover rule or from the labels that Services select."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._objects import Obj, get_full_name, get_labels, get_name, get_namespace, get_node_name, get_uid, is_ready
from .._selectors import get_selector, list_requirements, matches_selector
from .groups import find_group
from .pod_labels import find_role_labels, is_follower_label, is_leader_label
from .workload import find_workload, is_serving

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .snapshot import Snapshot
    from .workload import Workload


@dataclass(frozen=True)
class SwitchoverRule:
    """One entry of the option switchovers."""

    selector: Obj  # A LabelSelector that matches the leader.
    namespace: str | None = None  # None matches every namespace.
    tasks: str = ""  # The task file that moves the role. The planner does not read it.

    def matches(self, pod: Obj) -> bool:
        return self.namespace in (None, get_namespace(pod)) and matches_selector(self.selector, get_labels(pod))


@dataclass(frozen=True)
class Leadership:
    """The evidence that a pod is a leader."""

    labels: dict[str, str]  # Its role labels that no sibling has.
    services: tuple[Obj, ...]  # The Services that select it by one of `labels`. A selectorless one is not listed.
    rule: SwitchoverRule | None


def find_rule(rules: Iterable[SwitchoverRule], pod: Obj) -> SwitchoverRule | None:
    return next((rule for rule in rules if rule.matches(pod)), None)


def find_leadership(
    snapshot: Snapshot, pod: Obj, rules: Sequence[SwitchoverRule] = (), workload: Workload | None = None
) -> Leadership | None:
    """Return why `pod` is a leader, or None if it is not. A pod without siblings is no leader."""
    workload = workload or find_workload(snapshot, pod)
    rule, role_labels = find_rule(rules, pod), find_role_labels(snapshot, workload, pod)
    siblings = list_siblings(snapshot, pod, workload) if rule or role_labels else []
    if not siblings:
        return None
    labels = {
        key: value
        for key, value in role_labels.items()
        # Of two pods, each has a label that the other lacks. Only the label's words tell which is the follower.
        if not is_follower_label(key, value) and all(get_labels(sibling).get(key) != value for sibling in siblings)
    }
    services = tuple(
        service
        for service in sorted(snapshot.find_selecting("Service", pod), key=get_name)
        if not labels.keys().isdisjoint(service["spec"]["selector"])
    )
    if rule:
        return Leadership(labels, services, rule)
    if any(find_rule(rules, sibling) for sibling in siblings):
        return None
    has_leader_label = any(is_leader_label(key, value) for key, value in labels.items())
    if services or (has_leader_label and _has_selectorless_service(snapshot, get_namespace(pod))):
        return Leadership(labels, services, None)
    return None


def list_siblings(snapshot: Snapshot, pod: Obj, workload: Workload | None = None) -> list[Obj]:
    """Return the other active pods of the workload of `pod` or, for a workload of one pod, of its group."""
    workload = workload or find_workload(snapshot, pod)
    pods = workload.list_active_pods(snapshot)
    is_alone = len(pods) < 2 and (workload.get_replicas(snapshot) or 1) == 1
    if is_alone and (group := find_group(snapshot, workload, pod)):
        pods = group.list_members(snapshot)
    return sorted((other for other in pods if get_uid(other) != get_uid(pod)), key=get_name)


def list_candidates(snapshot: Snapshot, pod: Obj, workload: Workload | None = None) -> list[Obj]:
    """Return the siblings of the leader `pod` that are Ready on a live node, by name. Their node may be draining."""
    return [
        sibling
        for sibling in list_siblings(snapshot, pod, workload)
        if is_ready(sibling)
        and is_serving(snapshot, sibling)
        and get_node_name(sibling) not in snapshot.stale_heartbeat_nodes
    ]


def is_leader_only(pdb: Obj, leadership: Leadership) -> bool:
    """Return True if `pdb` selects the leader by a role label, and so releases it after a switchover."""
    return any(
        term["key"] in leadership.labels
        and (term["operator"] == "Exists" or term.get("values") == [leadership.labels[term["key"]]])
        for term in list_requirements(get_selector(pdb) or {})
    )


def _has_selectorless_service(snapshot: Snapshot, namespace: str) -> bool:
    """Return True if an application in `namespace` may write the endpoint of its leader's Service itself."""
    return any(
        not service["spec"].get("selector")
        and service["spec"].get("type") != "ExternalName"
        and get_full_name(service) != "default/kubernetes"
        for service in snapshot.list_in_namespace("Service", namespace)
    )
