"""Filters nodes by a replacement's required podAffinity and podAntiAffinity."""

from __future__ import annotations

import json
from collections import Counter
from typing import TYPE_CHECKING

from ..._cluster.snapshot import get_owner_ref
from ..._objects import Obj, get_labels, get_namespace, get_nested, get_node_name, get_uid
from ..._selectors import matches_selector
from .cluster_index import is_safe_from_preemption
from .node_filters import REQUIRED

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from .cluster_index import ClusterIndex

_PODS_PER_NODE = 30
_UNSUPPORTED_TERM_KEYS = {"namespaceSelector", "matchLabelKeys", "mismatchLabelKeys"}


class PodAffinity:
    """Evaluates the affinity terms of one batch's pods as if the pods on `draining_nodes` had already left."""

    def __init__(self, index: ClusterIndex, draining_nodes: Collection[str]) -> None:
        self._index, self._draining_nodes = index, draining_nodes
        self._draining_matches: dict[str, list[Obj]] = {}

    def build_node_filter(self, pod: Obj, *, beside_old_pod: bool) -> Callable[[Obj], str | None]:
        """Return a function that gives the reason why a node cannot run the replacement of `pod`, or None.

        With `beside_old_pod`, `pod` still runs when its replacement is scheduled.
        """
        anti_affinities = [
            (
                term["topologyKey"],
                self._count_by_domain(pod, term, pod),
                self._count_draining_by_domain(pod, term, beside_old_pod),
            )
            for term in _get_terms(pod, "podAntiAffinity")
        ]
        affinities = [
            (term["topologyKey"], domains)
            for term in _get_terms(pod, "podAffinity")
            if beside_old_pod and (domains := self._find_required_domains(pod, term))
        ]

        def check_node(node: Obj) -> str | None:
            labels = get_labels(node)
            for key, pod_counts, draining_counts in anti_affinities:
                if key in labels and pod_counts.get(labels[key], 0) > draining_counts.get(labels[key], 0):
                    return "excluded by its podAntiAffinity"
            for key, domains in affinities:
                if labels.get(key) not in domains:
                    return "excluded by its podAffinity"
            return None

        return check_node

    def _count_by_domain(self, pod: Obj, term: Obj, preemptor: Obj | None) -> Counter[str | None]:
        return self._index.count_pods_by_domain(_get_term_namespaces(pod, term), term, preemptor)

    def _count_draining_by_domain(self, pod: Obj, term: Obj, beside_old_pod: bool) -> Counter[str | None]:
        """Count the pods that match `term` and will have left, per topology domain."""
        return Counter(
            self._index.get_domain(other, term["topologyKey"])
            for other in self._find_draining_matches(pod, term)
            if is_safe_from_preemption(other, pod) and not (beside_old_pod and get_uid(other) == get_uid(pod))
        )

    def _find_required_domains(self, pod: Obj, term: Obj) -> set[str | None]:
        """Return the domains that `term` restricts `pod` to, or none if it matches another draining workload."""
        if any(get_owner_ref(other) != get_owner_ref(pod) for other in self._find_draining_matches(pod, term)):
            return set()
        return set(self._count_by_domain(pod, term, None)) - {None}

    def _find_draining_matches(self, pod: Obj, term: Obj) -> list[Obj]:
        """Return the pods on the draining nodes that match `term`."""
        namespaces, selector = _get_term_namespaces(pod, term), term.get("labelSelector")
        key = json.dumps([namespaces, selector])
        if key not in self._draining_matches:
            # Both lists contain every match. Scanning the shorter one keeps planning time linear.
            groups = [self._index.find_matching_pods(namespace, selector) for namespace in namespaces]
            if sum(map(len, groups)) > len(self._draining_nodes) * _PODS_PER_NODE:
                groups = [self._index.snapshot.list_pods_on_node(node) for node in self._draining_nodes]
            self._draining_matches[key] = [
                other
                for group in groups
                for other in group
                if get_node_name(other) in self._draining_nodes
                and get_namespace(other) in namespaces
                and matches_selector(selector, get_labels(other))
            ]
        return self._draining_matches[key]


def _get_terms(pod: Obj, affinity_type: str) -> list[Obj]:
    terms = get_nested(pod, "spec", "affinity", affinity_type, REQUIRED, default=[])
    return [term for term in terms if not term.keys() & _UNSUPPORTED_TERM_KEYS]


def _get_term_namespaces(pod: Obj, term: Obj) -> list[str]:
    return sorted(set(term.get("namespaces") or [get_namespace(pod)]))
