"""Cached queries about nodes and pods, which a plan repeats for many pods."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING

from ..._cluster.balancer_targets import is_excluded, is_permanently_excluded, is_target, requires_target_node
from ..._cluster.snapshot import ReadRequest
from ..._cluster.volumes import list_bound_volumes
from ..._objects import Obj, get_labels, get_name, get_nested, get_node_name, get_priority, is_deleting, is_finished
from ..._selectors import list_requirements, matches_selector
from ..._state.records import OWN_TAINT_KEYS, has_own_cordon
from .node_filters import CORDON_TAINT, find_exclusion_reason, matches_node_selector, tolerates
from .pod_resources import Amounts, compute_pod_resources, get_host_ports, has_port_conflict, parse_amounts

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from ..._cluster.snapshot import Snapshot

EXCLUDED_FROM_BALANCER = "excluded from its load balancer"


def get_preemption_threshold(pod: Obj) -> float:
    """Return the priority below which the scheduler may preempt other pods for `pod`."""
    return float("-inf") if pod["spec"].get("preemptionPolicy") == "Never" else get_priority(pod)


def is_safe_from_preemption(other: Obj, pod: Obj) -> bool:
    """Return True if `other` is neither finished nor terminating, and `pod` cannot preempt it."""
    return not is_finished(other) and not is_deleting(other) and get_priority(other) >= get_preemption_threshold(pod)


class LazyNodes:
    """A lazily evaluated sequence of nodes that caches its items, so that it can be iterated repeatedly.

    Most pods fit on the first node that is tried. Testing every node for every pod would make a plan quadratic.
    """

    def __init__(self, source: Iterator[Obj]) -> None:
        self._source = source
        self._cache: list[Obj] = []

    def __iter__(self) -> Iterator[Obj]:
        for index in count():
            if index == len(self._cache):
                if (node := next(self._source, None)) is None:
                    return
                self._cache.append(node)
            yield self._cache[index]


@dataclass(frozen=True, eq=False)
class NodePool:
    """The nodes whose labels and taints admit a pod. `excluded` maps each other node's name to the reason."""

    nodes: list[Obj]
    excluded: dict[str, str]


@dataclass(eq=False)
class NodeFit:
    """The candidate nodes for all pods that have the same scheduling constraints and resource requests."""

    pool: NodePool
    requests: Amounts
    preemption_threshold: float
    has_host_ports: bool
    nodes: LazyNodes = field(init=False)  # The nodes of `pool` that are not known to be full.
    shortages: dict[str, str] = field(
        default_factory=dict
    )  # The reason for each full node. Iterating `nodes` fills it.


class ClusterIndex:
    """Cached queries over one snapshot.

    The nodes in `returning` will be restored before they are needed, so this run's cordon, taints and exclusion
    label on them are ignored.
    """

    def __init__(self, snapshot: Snapshot, returning: Collection[str] = ()) -> None:
        self.snapshot = snapshot
        self._returning = returning
        self._nodes = sorted(snapshot.list_all("Node"), key=lambda node: not self.has_read_pods_on(node))
        self._pools: dict[str, NodePool] = {}
        self._fits: dict[object, NodeFit] = {}
        self._free_resources: dict[tuple[str, float], Amounts] = {}
        self._pods_by_label: dict[str, dict[tuple[str, ...], list[Obj]]] = {}
        self._matching_pods: dict[str, list[Obj]] = {}
        self._domain_counts: dict[object, Counter[str | None]] = {}

    def get_fit(self, pod: Obj) -> NodeFit:
        pool, requests, ports = self._get_pool(pod), self._get_requests(pod), get_host_ports(pod)
        key = (pool, frozenset(requests.items()), frozenset(ports), get_preemption_threshold(pod))
        if key not in self._fits:
            fit = self._fits[key] = NodeFit(pool, requests, get_preemption_threshold(pod), bool(ports))
            fit.nodes = LazyNodes(self._iter_nodes_with_capacity(fit, pod))
        return self._fits[key]

    def _get_requests(self, pod: Obj) -> Amounts:
        """Return the requests of `pod`, without the resources that its current node does not list as allocatable.

        A scheduler extender or DRA handles those resources.
        """
        requests = compute_pod_resources(pod)
        allocatable = get_nested(self.snapshot.get_node(get_node_name(pod)), "status", "allocatable", default=requests)
        if requests.keys() <= allocatable.keys():
            return requests
        return Counter({name: amount for name, amount in requests.items() if name in allocatable})

    def _get_pool(self, pod: Obj) -> NodePool:
        spec = pod["spec"]
        volume_affinities = [
            get_nested(volume, "spec", "nodeAffinity", "required")
            for _claim, volume in list_bound_volumes(self.snapshot, pod)
        ]
        needs_target = requires_target_node(self.snapshot, pod)
        constraints = [spec.get("nodeSelector"), get_nested(spec, "affinity", "nodeAffinity"), spec.get("tolerations")]
        key = repr([*constraints, volume_affinities, needs_target])
        if key not in self._pools:
            reasons = {
                get_name(node): reason
                for node in self._nodes
                if (reason := self._find_exclusion_reason(node, spec, volume_affinities))
            }
            for node in filter(is_permanently_excluded, self._nodes if needs_target else ()):
                reasons.setdefault(get_name(node), EXCLUDED_FROM_BALANCER)
            self._pools[key] = NodePool([node for node in self._nodes if get_name(node) not in reasons], reasons)
        return self._pools[key]

    def _find_exclusion_reason(self, node: Obj, spec: Obj, volume_affinities: list[Obj | None]) -> str | None:
        is_returning = get_name(node) in self._returning
        will_be_uncordoned = is_returning and has_own_cordon(node)
        if not all(matches_node_selector(node, selector) for selector in volume_affinities):
            return "not matching its volume's nodeAffinity"
        if get_nested(node, "spec", "unschedulable") and not will_be_uncordoned and not tolerates(spec, CORDON_TAINT):
            return "cordoned"
        # Ignore the cordon taint: it lags behind spec.unschedulable, which is checked above.
        return find_exclusion_reason(
            node, spec, (CORDON_TAINT["key"], *OWN_TAINT_KEYS) if is_returning else (CORDON_TAINT["key"],)
        )

    def is_balancer_target(self, node_name: str) -> bool:
        node = self.snapshot.get_node(node_name)
        if node and node_name in self._returning and is_excluded(node):
            return not is_permanently_excluded(node)
        return is_target(self.snapshot, node_name)

    def has_balancer_target_outside(self, draining_nodes: Collection[str]) -> bool:
        return any(name not in draining_nodes and self.is_balancer_target(name) for name in map(get_name, self._nodes))

    def has_read_pods_on(self, node: Obj) -> bool:
        return self.snapshot.has_read(ReadRequest("Pod", node=get_name(node)))

    def _iter_nodes_with_capacity(self, fit: NodeFit, pod: Obj) -> Iterator[Obj]:
        for node in fit.pool.nodes:
            if self.has_read_pods_on(node) and (reason := self._find_shortage(node, pod, fit)):
                fit.shortages[get_name(node)] = reason
            else:
                yield node

    def _find_shortage(self, node: Obj, pod: Obj, fit: NodeFit) -> str | None:
        other_pods = self.list_non_preemptible_pods(node, pod) if fit.has_host_ports else ()
        if any(has_port_conflict(get_host_ports(pod), get_host_ports(other)) for other in other_pods):
            return "with its hostPort in use"
        free_resources = self.get_free_resources(node, pod)
        return next(
            (f"with insufficient {name}" for name, amount in fit.requests.items() if amount > free_resources[name]),
            None,
        )

    def list_non_preemptible_pods(self, node: Obj, pod: Obj) -> list[Obj]:
        """Return the pods on `node` that `pod` cannot preempt."""
        return [
            other for other in self.snapshot.list_pods_on_node(get_name(node)) if is_safe_from_preemption(other, pod)
        ]

    def get_free_resources(self, node: Obj, pod: Obj) -> Amounts:
        """Return the resources of `node` that are available to `pod`, including those that preemption would free."""
        key = (get_name(node), get_preemption_threshold(pod))
        if key not in self._free_resources:
            self._free_resources[key] = free_resources = parse_amounts(get_nested(node, "status", "allocatable"))
            for other in self.list_non_preemptible_pods(node, pod):
                free_resources.subtract(compute_pod_resources(other))
        return self._free_resources[key]

    def find_matching_pods(self, namespace: str, selector: Obj | None) -> list[Obj]:
        """Return the pods in `namespace` that match `selector`."""
        key = json.dumps([namespace, selector])
        if key not in self._matching_pods:
            pods_by_label = self._index_by_label(namespace)
            candidate_groups = (
                [pods_by_label.get((term["key"], value), []) for value in set(term["values"])]
                for term in list_requirements(selector or {})
                if term["operator"] == "In"
            )
            smallest_groups = min(
                candidate_groups, key=lambda groups: sum(map(len, groups)), default=[pods_by_label[()]]
            )
            self._matching_pods[key] = [
                pod for group in smallest_groups for pod in group if matches_selector(selector, get_labels(pod))
            ]
        return self._matching_pods[key]

    def _index_by_label(self, namespace: str) -> dict[tuple[str, ...], list[Obj]]:
        if namespace not in self._pods_by_label:
            self._pods_by_label[namespace] = defaultdict(list)
            for pod in self.snapshot.list_in_namespace("Pod", namespace):
                for label in [(), *get_labels(pod).items()]:
                    self._pods_by_label[namespace][label].append(pod)
        return self._pods_by_label[namespace]

    def get_domain(self, pod: Obj, topology_key: str) -> str | None:
        node = self.snapshot.get_node(get_node_name(pod))
        return get_labels(node).get(topology_key) if node else None

    def count_pods_by_domain(self, namespaces: list[str], term: Obj, preemptor: Obj | None) -> Counter[str | None]:
        """Count the pods in `namespaces` that match the affinity term `term`, per topology domain.

        If `preemptor` is given, count only the active pods that it cannot preempt.
        """
        key = (json.dumps([namespaces, term]), preemptor and get_preemption_threshold(preemptor))
        if key not in self._domain_counts:
            pods = (
                pod for namespace in namespaces for pod in self.find_matching_pods(namespace, term.get("labelSelector"))
            )
            self._domain_counts[key] = Counter(
                self.get_domain(pod, term["topologyKey"])
                for pod in pods
                if not preemptor or is_safe_from_preemption(pod, preemptor)
            )
        return self._domain_counts[key]
