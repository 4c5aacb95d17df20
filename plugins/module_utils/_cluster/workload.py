"""A pod's workload: its controller, and the controller's other pods.

The pod predicates, from weakest to strongest:

1. `_objects.is_healthy`: not terminating, and either Ready or marked NotReady by the drain's deregistration.
2. `is_serving`: healthy, and its node is Ready.
3. `is_alive` (in `_drain/state.py`): serving, and its node's heartbeat is not stale.
4. `list_available_pods` (in `_drain/state.py`): alive and `is_ready`, past minReadySeconds and settle_time,
   and an endpoint of its Services.

`_objects.is_ready` is `is_healthy` without the deregistered pods. It lies between 1 and 4, and ignores the node.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .._inputs import format_workload_pattern
from .._objects import (
    Obj,
    get_controller_ref,
    get_name,
    get_namespace,
    get_nested,
    get_node_name,
    get_uid,
    is_deleting,
    is_finished,
    is_healthy,
    is_ready,
)
from .snapshot import get_owner_ref

if TYPE_CHECKING:
    from .snapshot import Snapshot

_BUILT_IN = {
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
}


def is_built_in(reference: Obj) -> bool:
    return (reference["apiVersion"], reference["kind"]) in _BUILT_IN


def is_custom(reference: Obj) -> bool:
    """Return True if the owner reference `reference` names a custom resource, which implies an operator."""
    return "." in reference["apiVersion"].rpartition("/")[0]


def is_serving(snapshot: Snapshot, pod: Obj) -> bool:
    """Return True if `pod` is healthy on a Ready node."""
    node = snapshot.get_node(get_node_name(pod))
    return is_healthy(pod) and (node is None or is_ready(node))


@dataclass(frozen=True, slots=True)
class Workload:
    """The pods of one controller, or one pod that has none.

    `obj` is the controller. It is None if the controller is a custom resource or has been deleted.
    """

    uid: str
    kind: str = field(compare=False)
    namespace: str = field(compare=False)
    name: str = field(compare=False)
    obj: Obj | None = field(compare=False, repr=False)
    is_deleted: bool = field(default=False, compare=False)

    @classmethod
    def from_object(cls, obj: Obj) -> Workload:
        return cls(get_uid(obj), obj["kind"], get_namespace(obj), get_name(obj), obj, is_deleting(obj))

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def pattern(self) -> str:
        """The pattern that matches only this workload."""
        return format_workload_pattern(self.namespace, self.name)

    @property
    def job(self) -> Obj | None:
        return self.obj if self.obj and self.obj["kind"] == "Job" else None

    @property
    def deployment(self) -> Obj | None:
        return self.obj if self.kind == "Deployment" else None

    @property
    def operator(self) -> Obj | None:
        return get_controller_ref(self.obj) if self.obj else None

    @property
    def controller(self) -> str:
        if self.kind == "Pod" or self.is_deleted:
            return "none"
        description = (
            f"{self.obj['kind']} {self.namespace}/{get_name(self.obj)}" if self.obj else f"{self.kind} {self.full_name}"
        )
        return (
            f"{description}, owned by {self.operator['kind']} {self.operator['name']}" if self.operator else description
        )

    def get_latest(self, snapshot: Snapshot) -> Obj | None:
        return snapshot.get_latest(self.obj) if self.obj else None

    def get_replicas(self, snapshot: Snapshot) -> int | None:
        replicas: int | None = get_nested(self.get_latest(snapshot), "spec", "replicas")
        return replicas

    def list_all_pods(self, snapshot: Snapshot) -> list[Obj]:
        if self.kind == "Pod":
            return [pod] if (pod := self.get_latest(snapshot)) else []
        dependents = snapshot.list_dependents(self.uid)
        dependents += [
            pod
            for owner in dependents
            if owner["kind"] == "ReplicaSet"
            for pod in snapshot.list_dependents(get_uid(owner))
        ]
        return [pod for pod in dependents if pod["kind"] == "Pod"]

    def list_active_pods(self, snapshot: Snapshot) -> list[Obj]:
        """Return the workload's pods that are neither finished nor terminating."""
        if self.uid not in snapshot.active_pods:
            pods = self.list_all_pods(snapshot)
            snapshot.active_pods[self.uid] = [pod for pod in pods if not is_deleting(pod) and not is_finished(pod)]
        return list(snapshot.active_pods[self.uid])

    def list_serving_pods(self, snapshot: Snapshot) -> list[Obj]:
        return [pod for pod in self.list_active_pods(snapshot) if is_serving(snapshot, pod)]


def find_workload(snapshot: Snapshot, pod: Obj) -> Workload:
    """Return the workload of `pod`. A ReplicaSet or Job that has a controller is named after that controller."""
    reference = get_owner_ref(pod)
    if reference is None:
        return Workload(get_uid(pod), "Pod", get_namespace(pod), get_name(pod), pod)
    workload = _resolve_owner(snapshot, get_namespace(pod), reference)
    parent = workload.operator
    if parent and workload.kind == "ReplicaSet":
        return _resolve_owner(snapshot, workload.namespace, parent)
    if parent and workload.job:
        return replace(workload, kind=parent["kind"], name=parent["name"])
    return workload


def is_run_to_completion(pod: Obj, workload: Workload) -> bool:
    """Return True if `pod` belongs to a Job, or is an operator's pod that terminates, such as a workflow step."""
    return bool(workload.job) or (workload.obj is None and pod["spec"].get("restartPolicy", "Always") != "Always")


def _resolve_owner(snapshot: Snapshot, namespace: str, reference: Obj) -> Workload:
    obj = snapshot.get(reference["kind"], namespace, reference["name"])
    if is_built_in(reference) and obj and get_uid(obj) == reference["uid"]:
        return Workload.from_object(obj)
    return Workload(reference["uid"], reference["kind"], namespace, reference["name"], None, is_built_in(reference))
