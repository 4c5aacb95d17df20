"""Checks whether another node can run a replacement. It reports a failure only if scheduling is certain to fail."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from ..._cluster.snapshot import ReadRequest
from ..._objects import Obj, get_name
from ..._text import format_count
from .cluster_index import LazyNodes
from .pod_affinity import PodAffinity

if TYPE_CHECKING:
    from collections.abc import Collection

    from .cluster_index import ClusterIndex, NodeFit
    from .pod_resources import Amounts

_INITIAL_SAMPLE_SIZE = 8


@dataclass(eq=False)
class _Reservations:
    """The reservations of one batch's replacements that share a NodeFit. A full node stays full within a batch."""

    fit: NodeFit
    nodes: LazyNodes  # The nodes of `fit` that are not draining.
    reserved_count: int = 0
    full_nodes: set[str] = field(default_factory=set)  # Nodes that are full only because of reservations.
    scarce_resource: str | None = None
    exclusion_counts: Counter[str] | None = None


class SchedulingSimulator:
    """Tracks the capacity for the replacements of one batch, which drains `draining_nodes` together."""

    def __init__(self, index: ClusterIndex, draining_nodes: Collection[str]) -> None:
        self.index, self._draining_nodes = index, draining_nodes
        self.affinity = PodAffinity(index, draining_nodes)
        self._reserved: dict[str, Amounts] = defaultdict(Counter)
        self._reservations: dict[NodeFit, _Reservations] = {}

    def check_schedulable(self, pod: Obj, *, beside_old_pod: bool) -> str | None:
        """Return why no other node can run a replacement of `pod`, ignoring reservations, or None if one can."""
        return self._search_nodes(pod, beside_old_pod=beside_old_pod, reserves=False)

    def reserve_capacity(self, pod: Obj, *, beside_old_pod: bool = True) -> str | None:
        """Reserve capacity for a replacement of `pod`. Return the reason if none is left, else None."""
        return self._search_nodes(pod, beside_old_pod=beside_old_pod, reserves=True)

    def _search_nodes(self, pod: Obj, *, beside_old_pod: bool, reserves: bool) -> str | None:
        fit = self.index.get_fit(pod)
        if fit not in self._reservations:
            other_nodes = LazyNodes(node for node in fit.nodes if get_name(node) not in self._draining_nodes)
            self._reservations[fit] = _Reservations(fit, other_nodes)
        reservations = self._reservations[fit]
        check_affinity = self.affinity.build_node_filter(pod, beside_old_pod=beside_old_pod)
        reasons: Counter[str] = Counter()
        full_node_count = 0
        for node in (remaining_nodes := iter(reservations.nodes)):
            if reason := check_affinity(node):
                reasons[reason] += 1
            elif get_name(node) in reservations.full_nodes and reserves:
                full_node_count += 1
            elif not self.index.has_read_pods_on(node):
                # Capacity matters only if the pod requests more than a pod slot.
                # Each attempt reads four times as many nodes as have been found full.
                if len(fit.requests) > 1 or fit.has_host_ports:
                    sample_size = max(_INITIAL_SAMPLE_SIZE - 1, (len(fit.shortages) + full_node_count) * 4)
                    for unread_node in (node, *islice(remaining_nodes, sample_size)):
                        self.index.snapshot.request_read(ReadRequest("Pod", node=get_name(unread_node)))
                return None
            elif not reserves or self._reserve_on_node(node, pod, reservations):
                return None
            else:
                full_node_count += 1
        if full_node_count:
            return self._check_overcommit(pod, reservations, full_node_count)
        if reservations.exclusion_counts is None:
            reasons_by_node = fit.pool.excluded | fit.shortages
            reservations.exclusion_counts = Counter(
                reason for name, reason in reasons_by_node.items() if name not in self._draining_nodes
            )
        summary = ", ".join(
            f"{count} {reason}" for reason, count in (reasons + reservations.exclusion_counts).most_common()
        )
        return f"no other node can run it ({summary})" if summary else "there is no other node"

    def _reserve_on_node(self, node: Obj, pod: Obj, reservations: _Reservations) -> bool:
        free_resources, reserved = self.index.get_free_resources(node, pod), self._reserved[get_name(node)]
        if any(amount + reserved[name] > free_resources[name] for name, amount in reservations.fit.requests.items()):
            reservations.full_nodes.add(get_name(node))
            return False
        reserved.update(reservations.fit.requests)
        reservations.reserved_count += 1
        return True

    def _check_overcommit(self, pod: Obj, reservations: _Reservations, full_node_count: int) -> str | None:
        reservations.scarce_resource = reservations.scarce_resource or self._find_scarce_resource(pod, reservations.fit)
        if reservations.scarce_resource:
            nodes = format_count(full_node_count, "eligible node")
            return f"there is insufficient {reservations.scarce_resource} on {nodes} for all the replacements together"
        reservations.reserved_count += 1
        return None

    def _find_scarce_resource(self, pod: Obj, fit: NodeFit) -> str | None:
        """Return a resource that is insufficient however the replacements are packed, or None."""
        usable_nodes = {get_name(node): node for node in fit.pool.nodes if get_name(node) not in self._draining_nodes}
        has_no_other_nodes = {
            pool: pool is fit.pool
            or all(name in usable_nodes or name in self._draining_nodes for name in map(get_name, pool.nodes))
            for pool in {other.pool for other in self._reservations}
        }
        # A replacement with a higher preemption threshold does not compete, because it can free capacity for itself.
        competitors = [
            reservations
            for other, reservations in self._reservations.items()
            if has_no_other_nodes[other.pool] and other.preemption_threshold <= fit.preemption_threshold
        ]
        free_resources = [self.index.get_free_resources(node, pod) for node in usable_nodes.values()]
        for name, amount in fit.requests.items():
            free_amounts = [max(amounts[name], 0) for amounts in free_resources]
            reserved_amount = sum(
                competitor.fit.requests[name] * competitor.reserved_count for competitor in competitors
            )
            large_request_count = sum(
                competitor.reserved_count for competitor in competitors if competitor.fit.requests[name] >= amount
            )
            if amount + reserved_amount > sum(free_amounts):
                return name
            if large_request_count >= sum(free_amount // amount for free_amount in free_amounts):
                return name
        return None
