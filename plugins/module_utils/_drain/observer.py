"""Records the observed effects of a drain on workloads: new pods, outages and preemptions."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain
from typing import TYPE_CHECKING

from .._events.event_log import EventType
from .._objects import (
    Obj,
    get_full_name,
    get_nested,
    get_node_name,
    get_priority,
    get_uid,
    is_ready,
)

if TYPE_CHECKING:
    from .._cluster.groups import PodGroup
    from .._cluster.workload import Workload
    from .._plan.decision import GroupMinimum
    from .state import DrainState


class WorkloadObserver:
    """Emits an event for each relevant change in the snapshot."""

    def __init__(self, drain: DrainState) -> None:
        self._drain, self._emit = drain, drain.event_log.emit
        self._source_nodes: dict[Workload, str] = {}
        self._draining_pods: dict[Workload, list[Obj]] = defaultdict(list)
        self._groups: dict[Workload, PodGroup] = {}
        self._image_digests: dict[Workload, dict[str, str]] = {}
        self._scheduled_uids: set[str] = set()
        self._new_uids: set[str] = set()
        self._has_ready_pod: dict[Workload, bool] = {}
        self._reported_keys: set[object] = set()

    def track_workload(self, workload: Workload, pod: Obj, minimum: GroupMinimum | None = None) -> None:
        """Start observing `workload`, which will lose `pod`. With `minimum`, it is up as long as its group is."""
        snapshot = self._drain.snapshot
        if minimum:
            self._groups[workload] = minimum.group
        self._draining_pods[workload].append(pod)
        if not workload.job and workload not in self._source_nodes:
            self._source_nodes[workload], self._image_digests[workload] = (
                get_node_name(pod),
                dict(pod["derived"]["images"]),
            )
            self._scheduled_uids.update(
                get_uid(pod) for pod in workload.list_active_pods(snapshot) if get_node_name(pod)
            )
            if self._is_serving(workload):
                self._has_ready_pod[workload] = True

    def emit_changes(self) -> None:
        for workload, node in self._source_nodes.items():
            for pod in workload.list_active_pods(self._drain.snapshot):
                self._emit_pod_changes(workload, node, pod)
            is_up = self._is_serving(workload)
            if self._has_ready_pod.get(workload, is_up) != is_up:
                event_type, text = (
                    (EventType.OUTAGE_ENDED, "a Ready pod again")
                    if is_up
                    else (EventType.OUTAGE_STARTED, "no Ready pod")
                )
                self._emit(event_type, f"{workload.full_name} has {text}", workload, node=node)
            if is_up or workload in self._has_ready_pod:
                self._has_ready_pod[workload] = is_up

    def _is_serving(self, workload: Workload) -> bool:
        snapshot = self._drain.snapshot
        # A pod that is reattached after a handoff has no controller until its ReplicaSet adopts it.
        pods = chain(
            workload.list_active_pods(snapshot),
            filter(None, map(snapshot.get_latest, self._draining_pods[workload])),
            self._groups[workload].list_members(snapshot) if workload in self._groups else (),
        )
        return any(is_ready(pod) and self._drain.is_alive(pod) for pod in pods)

    def _emit_pod_changes(self, workload: Workload, node: str, pod: Obj) -> None:
        name, destination = workload.full_name, get_node_name(pod)
        if destination and get_uid(pod) not in self._scheduled_uids:
            self._scheduled_uids.add(get_uid(pod))
            self._new_uids.add(get_uid(pod))
            self._emit(
                EventType.REPLACED, f"{name} has a new pod on {destination}", workload, node=node, to_node=destination
            )
        if destination and get_uid(pod) not in self._new_uids:
            return  # The pod existed before the drain.
        for image, digest in pod["derived"]["images"]:
            previous_digest = self._image_digests[workload].get(image)
            if digest and previous_digest and digest != previous_digest and self._mark_reported((workload, image)):
                self._emit(
                    EventType.IMAGE_CHANGED,
                    f"{name} now runs {digest} as {image} (was {previous_digest})",
                    workload,
                    node=node,
                )
        nominated_node = get_nested(pod, "status", "nominatedNodeName")
        for preempted_pod in self._drain.snapshot.preempted.values():
            is_same_node = get_node_name(preempted_pod) in (nominated_node, destination)
            has_lower_priority = get_priority(preempted_pod) < get_priority(pod)
            if is_same_node and has_lower_priority and self._mark_reported(("preempted", get_uid(preempted_pod))):
                text = (
                    f"the replacement of {name} preempted "
                    f"{get_full_name(preempted_pod)} on {get_node_name(preempted_pod)}"
                )
                self._emit(EventType.PREEMPTED, text, workload, node=node, victim=get_full_name(preempted_pod))

    def _mark_reported(self, key: object) -> bool:
        """Record `key` as reported. Return True if it was not reported before."""
        is_first = key not in self._reported_keys
        self._reported_keys.add(key)
        return is_first
