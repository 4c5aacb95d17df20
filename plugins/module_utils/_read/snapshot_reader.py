"""Reads the objects that a plan needs: by node and owner for a few nodes, or cluster-wide for many."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from .._cluster.snapshot import AUTOSCALER, HEARTBEATS, UNHEALTHY_POLICY, ReadRequest, Snapshot, get_owner_ref
from .._cluster.trim import trim_object
from .._cluster.workload import Workload, find_workload, is_built_in
from .._kube import resources as kinds
from .._kube.client import map_in_parallel
from .._kube.errors import Forbidden, NotFound
from .._kube.openapi import has_schema_field
from .._memory import disable_gc
from .._objects import Obj, get_annotations, get_claim_names, get_labels, get_name, get_namespace, get_nested
from .._plan.planner import plan_drain
from .._selectors import format_selector, get_selector, list_requirements
from .._state.records import KARPENTER_LABELS
from .heartbeats import find_stale_heartbeat_nodes
from .nodes import read_nodes
from .optional_kinds import OPTIONAL_KINDS, trim_optional_object

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

    from .._kube.client import Client
    from .._plan.decision import Decision
    from .._plan.policy import Policy

    Fetch = Callable[[], list[Obj]]

# Above these counts, one cluster-wide list is cheaper than individual requests.
_MAX_NODES = 50
_MAX_NAMESPACES = 10
_MAX_NAMES = 400
_VALUES_PER_REQUEST = 100
_PREFETCHED_RESOURCES = (kinds.PDBS, kinds.HPAS, kinds.QUOTAS, kinds.SERVICES)
# Read in parallel with the pods, so that a large plan needs no second pass.
_LARGE_PLAN_KINDS = (
    *(resource.kind for resource in (*_PREFETCHED_RESOURCES, kinds.DEPLOYMENTS, kinds.REPLICA_SETS)),
    *(kinds.NETWORK_POLICIES.kind, kinds.CSI_DRIVERS.kind, AUTOSCALER, UNHEALTHY_POLICY, HEARTBEATS),
)
_AUTOSCALER_KEYS = (*KARPENTER_LABELS, "k8s.io/cluster-autoscaler/enabled")


class SnapshotReader:
    """Reads the snapshot for a plan of `nodes`."""

    def __init__(self, client: Client, policy: Policy, nodes: Sequence[str]) -> None:
        self.client, self.policy, self.nodes = client, policy, nodes
        self.cached_versions: list[str] = []

    def read(self, all_nodes: Mapping[str, Obj] | None = None, extra_workloads: Iterable[Workload] = ()) -> Snapshot:
        """Read the pods on the nodes, the objects that affect their verdicts, and `extra_workloads` with their pods."""
        with disable_gc():
            snapshot = Snapshot((all_nodes or read_nodes(self.client)).values())
            self.cached_versions = []
            prefetched_kinds = _LARGE_PLAN_KINDS if len(self.nodes) > _MAX_NODES else ()
            self.fetch(
                snapshot, [*(ReadRequest("Pod", node=node) for node in self.nodes), *map(ReadRequest, prefetched_kinds)]
            )
            pods = [pod for node in self.nodes for pod in snapshot.list_pods_on_node(node)]
            self._read_owners(snapshot, pods, list(extra_workloads))
            claims = {(kinds.CLAIMS, get_namespace(pod), claim) for pod in pods for claim in get_claim_names(pod)}
            self._run_fetches(snapshot, self._build_name_fetches(snapshot, claims))
            volume_names = (
                get_nested(snapshot.get(resource.kind, namespace, name), "spec", "volumeName")
                for resource, namespace, name in claims
            )
            self._run_fetches(
                snapshot,
                self._build_name_fetches(snapshot, {(kinds.VOLUMES, "", name) for name in volume_names if name}),
            )
        snapshot.now = self.client.get_cluster_time()
        return snapshot

    def plan(
        self, snapshot: Snapshot, batches: Sequence[Sequence[str]], returning: Collection[str] = ()
    ) -> list[Decision]:
        """Plan `batches`, fetch the planner's pending reads, and repeat until there are none."""
        while True:
            snapshot.pending_reads.clear()
            with disable_gc():
                decisions = plan_drain(snapshot, self.policy, batches, returning)
            if not snapshot.pending_reads:
                return decisions
            self.fetch(snapshot, snapshot.pending_reads)

    def fetch(self, snapshot: Snapshot, read_requests: Iterable[ReadRequest]) -> None:
        self._run_fetches(snapshot, self._build_request_fetches(snapshot, read_requests))

    def _read_owners(self, snapshot: Snapshot, pods: list[Obj], extra_workloads: list[Workload]) -> None:
        namespaces = {get_namespace(pod) for pod in pods} | {workload.namespace for workload in extra_workloads}
        object_keys = {
            (kinds.BY_KIND[workload.obj["kind"]], workload.namespace, get_name(workload.obj))
            for workload in extra_workloads
            if workload.obj
        }
        object_keys |= {(kinds.NAMESPACES, "", namespace) for namespace in namespaces}
        read_requests = [
            ReadRequest(resource.kind, namespace) for resource in _PREFETCHED_RESOURCES for namespace in namespaces
        ]
        self._run_fetches(
            snapshot,
            self._build_request_fetches(snapshot, read_requests)
            + self._build_name_fetches(snapshot, object_keys | _collect_owners(snapshot, pods)),
        )
        self._run_fetches(
            snapshot, self._build_name_fetches(snapshot, _collect_owners(snapshot, snapshot.list_all("ReplicaSet")))
        )
        current_workloads = (
            Workload.from_object(obj) if (obj := workload.get_latest(snapshot)) else workload
            for workload in extra_workloads
            if not workload.obj or workload.get_latest(snapshot)
        )
        self._run_fetches(
            snapshot,
            self._build_sibling_fetches(
                snapshot, {*(find_workload(snapshot, pod) for pod in pods), *current_workloads}
            ),
        )
        replica_set_pods = (
            pod for pod in snapshot.list_all("Pod") if get_nested(get_owner_ref(pod), "kind") == "ReplicaSet"
        )
        self._run_fetches(snapshot, self._build_name_fetches(snapshot, _collect_owners(snapshot, replica_set_pods)))

    def _build_sibling_fetches(self, snapshot: Snapshot, workloads: set[Workload]) -> list[Fetch]:
        """Build fetches for all pods of `workloads`, with one request per namespace and label key where possible."""
        movable = [
            workload
            for workload in workloads
            if workload.kind not in ("DaemonSet", "Pod", "Node") and not (workload.is_deleted or workload.job)
        ]
        if len(movable) > _MAX_NAMES:
            return self._build_request_fetches(snapshot, [ReadRequest("Pod")])
        # An operator's workload has no known selector, so list its whole namespace.
        fetches = self._build_request_fetches(
            snapshot, [ReadRequest("Pod", workload.namespace) for workload in movable if workload.obj is None]
        )
        values_by_label_key: dict[tuple[str, str], set[str]] = defaultdict(set)
        for workload in movable:
            if workload.obj and not snapshot.has_read(ReadRequest("Pod", workload.namespace)):
                terms = list_requirements(get_selector(workload.obj) or {})
                if len(terms) == 1 and terms[0]["operator"] == "In":
                    values_by_label_key[workload.namespace, terms[0]["key"]].update(terms[0]["values"])
                else:
                    fetches.append(
                        partial(
                            self._list, kinds.PODS, workload.namespace, format_selector({"matchExpressions": terms})
                        )
                    )
        for (namespace, key), values in values_by_label_key.items():
            sorted_values = sorted(values)
            for start in range(0, len(sorted_values), _VALUES_PER_REQUEST):
                term = {"key": key, "operator": "In", "values": sorted_values[start : start + _VALUES_PER_REQUEST]}
                fetches.append(
                    partial(self._list, kinds.PODS, namespace, format_selector({"matchExpressions": [term]}))
                )
        return fetches

    def _build_request_fetches(self, snapshot: Snapshot, read_requests: Iterable[ReadRequest]) -> list[Fetch]:
        by_kind: dict[str, set[ReadRequest]] = defaultdict(set)
        for read_request in read_requests:
            if not snapshot.has_read(read_request):
                by_kind[read_request.kind].add(read_request)
        fetches: list[Fetch] = []
        for kind, group in by_kind.items():
            is_cluster_wide = ReadRequest(kind) in group or len(group) > (
                _MAX_NODES if kind == "Pod" else _MAX_NAMESPACES
            )
            for read_request in [ReadRequest(kind)] if is_cluster_wide else group:
                snapshot.completed_reads.add(read_request)
                if kind in OPTIONAL_KINDS:
                    fetches.append(partial(self._list_optional, snapshot, kinds.BY_KIND[kind], read_request.namespace))
                elif kind in kinds.BY_KIND:
                    fetches.append(
                        partial(
                            self._list_pods_on_node,
                            read_request.node,
                            is_large=len(snapshot.list_all("Node")) > _MAX_NODES,
                        )
                        if read_request.node
                        else partial(self._list, kinds.BY_KIND[kind], read_request.namespace)
                    )
                else:
                    snapshot.facts[kind] = self._read_fact(snapshot, kind)
        return fetches

    def _build_name_fetches(self, snapshot: Snapshot, names: set[tuple[kinds.Resource, str, str]]) -> list[Fetch]:
        by_resource: dict[kinds.Resource, list[Fetch]] = defaultdict(list)
        for resource, namespace, name in names:
            if not snapshot.has_read(ReadRequest(resource.kind)) and not snapshot.get(resource.kind, namespace, name):
                by_resource[resource].append(partial(self._get, resource, namespace, name))
        fetches: list[Fetch] = []
        for resource, name_fetches in by_resource.items():
            limit = _MAX_NAMESPACES if resource is kinds.NAMESPACES else _MAX_NAMES
            fetches += (
                name_fetches
                if len(name_fetches) <= limit
                else self._build_request_fetches(snapshot, [ReadRequest(resource.kind)])
            )
        return fetches

    def _list(self, resource: kinds.Resource, namespace: str, labels: str = "") -> list[Obj]:
        return self.client.list(resource, namespace, labels=labels, transform=trim_object).items

    def _list_optional(self, snapshot: Snapshot, resource: kinds.Resource, namespace: str) -> list[Obj]:
        """List `resource`, and record in `snapshot.facts` whether RBAC and the API allowed it."""
        try:
            objects = self.client.list(resource, namespace, transform=trim_optional_object).items
        except (Forbidden, NotFound):
            snapshot.facts[resource.kind] = False
            return []
        snapshot.facts[resource.kind] = True
        return objects

    def _list_pods_on_node(self, node: str, *, is_large: bool) -> list[Obj]:
        # For a consistent list by node, older API servers scan every pod, which takes seconds in a large cluster.
        listing = self.client.list(kinds.PODS, fields=f"spec.nodeName={node}", transform=trim_object, cached=is_large)
        if is_large:
            self.cached_versions.append(listing.version)
        return listing.items

    def _get(self, resource: kinds.Resource, namespace: str, name: str) -> list[Obj]:
        return [trim_object(obj)] if (obj := self.client.find(resource, name, namespace)) else []

    @staticmethod
    def _run_fetches(snapshot: Snapshot, fetches: list[Fetch]) -> None:
        for objects in map_in_parallel(lambda fetch: fetch(), fetches):
            for obj in objects:
                snapshot.put(obj)

    def _read_fact(self, snapshot: Snapshot, fact: str) -> bool:
        if fact == AUTOSCALER:
            return self._detect_autoscaler(snapshot)
        if fact == HEARTBEATS:
            stale_nodes = find_stale_heartbeat_nodes(self.client, snapshot.list_all("Node"))
            snapshot.stale_heartbeat_nodes = stale_nodes or set()
            return stale_nodes is not None
        return has_schema_field(self.client, kinds.PDBS, f"spec.{UNHEALTHY_POLICY}")

    def _detect_autoscaler(self, snapshot: Snapshot) -> bool:
        if any(
            key in {**get_labels(node), **get_annotations(node)}
            for node in snapshot.list_all("Node")
            for key in _AUTOSCALER_KEYS
        ):
            return True
        with suppress(Forbidden):
            if self.client.find(kinds.CONFIG_MAPS, "cluster-autoscaler-status", "kube-system"):
                return True
        with suppress(Forbidden):
            leases = self.client.list(kinds.LEASES, "kube-system", metadata_only=True).items
            return any(get_name(lease) in ("cluster-autoscaler", "karpenter-leader-election") for lease in leases)
        return False


def _collect_owners(snapshot: Snapshot, objects: Iterable[Obj]) -> set[tuple[kinds.Resource, str, str]]:
    references = ((get_namespace(obj), get_owner_ref(obj)) for obj in objects)
    return {
        (kinds.BY_KIND[owner["kind"]], namespace, owner["name"])
        for namespace, owner in references
        if owner and is_built_in(owner) and not snapshot.get(owner["kind"], namespace, owner["name"])
    }
