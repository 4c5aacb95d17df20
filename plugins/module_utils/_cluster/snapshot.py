"""An in-memory cache of the cluster objects that have been read, indexed for the planner's queries."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from .._objects import (
    Obj,
    get_controller_ref,
    get_labels,
    get_name,
    get_namespace,
    get_nested,
    get_node_name,
    get_resource_version,
    get_uid,
)
from .._selectors import SelectorIndex, get_selector
from .._state.records import get_active_handoff

if TYPE_CHECKING:
    from collections.abc import Iterable

AUTOSCALER = "autoscaler"
UNHEALTHY_POLICY = "unhealthyPodEvictionPolicy"
HEARTBEATS = "heartbeats"


class ReadRequest(NamedTuple):
    """A request to read the objects of `kind` in `namespace`, on `node` or cluster-wide.

    `kind` may also be the name of a fact, such as `AUTOSCALER`.
    """

    kind: str
    namespace: str = ""
    node: str = ""


def get_owner_ref(obj: Obj) -> Obj | None:
    """Return the controller reference of `obj`. For a detached pod, return its original ReplicaSet."""
    if obj["kind"] == "Pod" and (record := get_active_handoff(obj)):
        return record.owner
    return get_controller_ref(obj)


class Snapshot:
    """The last observed state of cluster objects, at time `now` on the API server's clock.

    A query for unread data adds a request to `pending_reads`. The reader fetches these before the next attempt.
    """

    def __init__(self, objects: Iterable[Obj] = (), read: Iterable[ReadRequest] = (), now: float = 0) -> None:
        self.now = now
        self.completed_reads = set(read)
        self.pending_reads: set[ReadRequest] = set()
        self.facts: dict[str, bool] = {}
        self.stale_heartbeat_nodes: set[str] = set()  # Nodes that are Ready, but whose kubelet stopped reporting.
        self.warnings: dict[str, Obj] = {}  # The latest Warning Event from the watch, by the UID of its object.
        self.preempted: dict[str, Obj] = {}  # The preempted pods that a watch has reported, by UID.
        self.active_pods: dict[str, list[Obj]] = {}  # A cache by workload UID, which each change clears.
        self._endpoints: dict[str, dict[str, set[str]]] = {}
        self._objects: dict[str, dict[str, dict[str, Obj]]] = defaultdict(lambda: defaultdict(dict))
        self._dependents: dict[str, dict[str, Obj]] = defaultdict(dict)
        self._pods_by_node: dict[str, dict[str, Obj]] = defaultdict(dict)
        self._selectors: dict[tuple[str, str], SelectorIndex] = {}
        for obj in objects:
            self.put(obj)

    def put(self, obj: Obj) -> None:
        """Store `obj`, unless a later resourceVersion is stored already."""
        stored = self.get(obj["kind"], get_namespace(obj), get_name(obj))
        if stored and get_resource_version(stored) > get_resource_version(obj):
            return
        if stored:
            self._remove_from_indexes(stored)
        if not stored or get_selector(stored) != get_selector(obj):
            self._selectors.pop((obj["kind"], get_namespace(obj)), None)
        self._objects[obj["kind"]][get_namespace(obj)][get_name(obj)] = obj
        self.active_pods.clear()
        for group in self._get_index_groups(obj):
            group[get_uid(obj)] = obj
        if obj["kind"] == "EndpointSlice":
            self._endpoints.pop(get_namespace(obj), None)

    def remove(self, obj: Obj) -> None:
        if stored := self.get_latest(obj):
            self._remove_from_indexes(stored)
            self.active_pods.clear()
            del self._objects[obj["kind"]][get_namespace(obj)][get_name(obj)]
            self._selectors.pop((obj["kind"], get_namespace(obj)), None)
            self._endpoints.pop(get_namespace(obj), None)

    def get(self, kind: str, namespace: str, name: str) -> Obj | None:
        return self._objects[kind][namespace].get(name)

    def get_latest(self, obj: Obj) -> Obj | None:
        """Return the stored version of `obj` with the same UID, or None."""
        stored = self.get(obj["kind"], get_namespace(obj), get_name(obj))
        return stored if stored and get_uid(stored) == get_uid(obj) else None

    def get_node(self, name: str) -> Obj | None:
        return self.get("Node", "", name)

    def list_all(self, *kinds: str) -> list[Obj]:
        return [
            obj for kind in kinds or self._objects for group in self._objects[kind].values() for obj in group.values()
        ]

    def list_dependents(self, uid: str) -> list[Obj]:
        return list(self._dependents.get(uid, {}).values())

    def list_pods_on_node(self, node: str) -> list[Obj]:
        return list(self._pods_by_node.get(node, {}).values())

    def list_in_namespace(self, kind: str, namespace: str) -> list[Obj]:
        self.request_read(ReadRequest(kind, namespace))
        return self.list_cached(kind, namespace)

    def list_cached(self, kind: str, namespace: str) -> list[Obj]:
        """Return the cached objects of `kind` in `namespace`, without requesting a read."""
        return list(self._objects[kind][namespace].values())

    def find_selecting(self, kind: str, pod: Obj) -> list[Obj]:
        namespace = get_namespace(pod)
        if (kind, namespace) not in self._selectors:
            self._selectors[kind, namespace] = SelectorIndex(self.list_in_namespace(kind, namespace))
        return [
            self._objects[kind][namespace][get_name(obj)]
            for obj in self._selectors[kind, namespace].find_selecting(pod)
        ]

    def get_ready_endpoints(self, namespace: str) -> dict[str, set[str]]:
        """Return the UIDs of the ready pods of each Service in `namespace` that has EndpointSlices, by Service name."""
        if namespace not in self._endpoints:
            uids_by_service = self._endpoints[namespace] = {}
            for endpoint_slice in self._objects["EndpointSlice"][namespace].values():
                uids_by_service.setdefault(
                    get_labels(endpoint_slice).get("kubernetes.io/service-name", ""), set()
                ).update(
                    get_nested(endpoint, "targetRef", "uid")
                    for endpoint in endpoint_slice.get("endpoints") or ()
                    if get_nested(endpoint, "conditions", "ready", default=True)
                )
        return self._endpoints[namespace]

    def get_fact(self, name: str) -> bool:
        self.request_read(ReadRequest(name))
        return self.facts.get(name, False)

    def has_read(self, read_request: ReadRequest) -> bool:
        return read_request in self.completed_reads or ReadRequest(read_request.kind) in self.completed_reads

    def request_read(self, read_request: ReadRequest) -> None:
        if not self.has_read(read_request):
            self.pending_reads.add(read_request)

    def _get_index_groups(self, obj: Obj) -> list[dict[str, Obj]]:
        groups = [self._pods_by_node[get_node_name(obj)]] if obj["kind"] == "Pod" else []
        if owner := get_owner_ref(obj):
            groups.append(self._dependents[owner["uid"]])
        return groups

    def _remove_from_indexes(self, obj: Obj) -> None:
        for group in self._get_index_groups(obj):
            group.pop(get_uid(obj), None)


def get_replica_set(snapshot: Snapshot, pod: Obj) -> Obj | None:
    owner = get_owner_ref(pod)
    return snapshot.get("ReplicaSet", get_namespace(pod), owner["name"]) if owner else None
