"""A cluster snapshot that watches keep up to date."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cluster.snapshot import HEARTBEATS, ReadRequest, Snapshot
from .._cluster.trim import trim_object
from .._kube import resources as kinds
from .._kube.client import map_in_parallel
from .._kube.errors import Transient
from .._kube.watcher import Query, Watches
from .._objects import Obj, get_condition, get_namespace, get_nested, get_uid
from .snapshot_reader import SnapshotReader

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from .._cluster.workload import Workload
    from .._kube.client import Client
    from .._plan.decision import Decision
    from .._plan.policy import Policy

WATCHED_RESOURCES = (
    kinds.PODS,
    kinds.NODES,
    kinds.DEPLOYMENTS,
    kinds.REPLICA_SETS,
    kinds.PDBS,
    kinds.ENDPOINT_SLICES,
    kinds.EVENTS,
)
_READ_TIMEOUT_SECONDS = 5


class LiveSnapshot:
    """A snapshot of the pods on `nodes` and of the `tracked` workloads, updated by one watch per resource.

    Call `load` after adding to either. The class is not thread-safe.
    """

    def __init__(self, client: Client, policy: Policy) -> None:
        self._client, self._policy = client, policy
        self.nodes: list[str] = []
        self.tracked: set[Workload] = set()
        self.change_count = 0  # Increases whenever the snapshot may have changed.
        self.snapshot = Snapshot()
        self._watches = Watches(client)
        self._versions: dict[kinds.Resource, str] = {}
        self._watched_resources: set[kinds.Resource] = set()
        self._namespaces: set[str] = set()

    @property
    def api_error(self) -> str:
        """The latest watch error, or "" if the watches are connected."""
        return self._watches.api_error

    def read(self, all_nodes: Mapping[str, Obj] | None = None) -> None:
        """Read the cluster once, without starting watches. `start_watches` reads it again."""
        if self._versions:
            self.load()
        else:
            self._replace_snapshot(SnapshotReader(self._client, self._policy, self.nodes).read(all_nodes, self.tracked))

    def load(self, client: Client | None = None) -> None:
        """Read the cluster, and restart the existing watches from that state."""
        client = client or self._client
        # Get the resourceVersions first, so that the watches miss no change made during the read.
        versions = dict(
            zip(WATCHED_RESOURCES, map_in_parallel(client.get_resource_version, WATCHED_RESOURCES), strict=True)
        )
        reader = SnapshotReader(client, self._policy, self.nodes)
        snapshot = reader.read(extra_workloads=self.tracked)
        if kinds.ENDPOINT_SLICES in self._watched_resources:
            reader.fetch(snapshot, self._list_endpoint_slice_reads())
        versions[kinds.PODS] = min([versions[kinds.PODS], *reader.cached_versions], key=int)
        self._watches.close()
        self._replace_snapshot(snapshot)
        self._versions, self._watches = versions, Watches(self._client)
        self._namespaces = {read_request.namespace for read_request in snapshot.completed_reads} | {
            workload.namespace for workload in self.tracked
        }
        self._namespaces |= {get_namespace(pod) for node in self.nodes for pod in snapshot.list_pods_on_node(node)}
        watched_resources, self._watched_resources = self._watched_resources, set()
        self.start_watches(*watched_resources)

    def _replace_snapshot(self, snapshot: Snapshot) -> None:
        """Use `snapshot`, with what running drains need and a read does not provide."""
        previous, self.snapshot = self.snapshot, snapshot
        self.change_count += 1
        snapshot.warnings, snapshot.preempted = previous.warnings, previous.preempted
        if HEARTBEATS in previous.facts:
            snapshot.request_read(ReadRequest(HEARTBEATS))
            snapshot.facts.setdefault(HEARTBEATS, previous.facts[HEARTBEATS])
            snapshot.stale_heartbeat_nodes |= previous.stale_heartbeat_nodes
        for node in filter(None, map(previous.get_node, self.nodes)):
            if snapshot.get_latest(node):
                snapshot.put(node)  # It may be more recent than the one that the caller of `read` provided.

    def plan(self, batches: Sequence[Sequence[str]], returning: Collection[str] = ()) -> list[Decision]:
        return SnapshotReader(self._client, self._policy, self.nodes).plan(self.snapshot, batches, returning)

    def start_watches(self, *resources: kinds.Resource) -> None:
        if resources and not self._versions:
            self.load()
        if kinds.ENDPOINT_SLICES in resources:
            SnapshotReader(self._client, self._policy, self.nodes).fetch(
                self.snapshot, self._list_endpoint_slice_reads()
            )
        for resource in set(resources) - self._watched_resources:
            self._watched_resources.add(resource)
            query = Query(resource, fields="type=Warning" if resource is kinds.EVENTS else "")
            self._watches.start_watch(query, self._versions[resource])

    def apply_response(self, obj: Obj) -> None:
        """Store `obj`, the response to a write, without waiting for its watch event."""
        if self.snapshot.get_latest(obj):  # Do not re-add an object that a watch event deleted.
            self.snapshot.put(trim_object(obj))

    @property
    def has_changes(self) -> bool:
        return self._watches.has_changes

    def apply_changes(self) -> None:
        """Apply the queued watch events."""
        self._client.run_checkpoints()
        try:
            if self._watches.is_broken:
                self.load(self._client.with_timeout(_READ_TIMEOUT_SECONDS))
            if self.snapshot.pending_reads:
                reader = SnapshotReader(self._client.with_timeout(_READ_TIMEOUT_SECONDS), self._policy, self.nodes)
                reader.fetch(self.snapshot, self.snapshot.pending_reads)
                self.snapshot.pending_reads.clear()
        except Transient as error:
            self._watches.api_error, self._watches.is_broken = str(error), True
        for change in self._watches.poll_changes(0):
            obj, self.change_count = change.obj, self.change_count + 1
            if obj["kind"] == "Pod" and get_condition(obj, "DisruptionTarget").get("reason") == "PreemptionByScheduler":
                self.snapshot.preempted.setdefault(get_uid(obj), trim_object(obj))
            if get_namespace(obj) not in self._namespaces and obj["kind"] != "Node":
                continue
            if obj["kind"] == "Event":
                self.snapshot.warnings[get_nested(obj, "involvedObject", "uid")] = obj
            elif change.deleted:
                self.snapshot.remove(obj)
            else:
                self.snapshot.put(trim_object(obj))
        self.snapshot.now = self._client.get_cluster_time()

    def close(self) -> None:
        self._watches.close()

    def _list_endpoint_slice_reads(self) -> list[ReadRequest]:
        return [ReadRequest(kinds.ENDPOINT_SLICES.kind, workload.namespace) for workload in self.tracked]
