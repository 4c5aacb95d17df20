"""Finds the Deployments that a cycle has concentrated on fewer nodes, and the handoffs that spread them again."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .._objects import get_claim_names, get_node_name
from .._plan.decision import Pacing, Verdict
from .._plan.delays import needs_load_balancer_delay
from .._plan.policy import Consent
from .._plan.scheduling.cluster_index import ClusterIndex
from .._plan.scheduling.simulator import SchedulingSimulator

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from .._cluster.snapshot import Snapshot
    from .._cluster.workload import Workload
    from .._plan.decision import Decision
    from .._plan.policy import Policy

_PEAK_TOLERANCE = 1.5  # The factor by which the fullest node's share of the pods may grow.


@dataclass(frozen=True)
class Distribution:
    """How many serving pods of one Deployment each node has now, and had before the cycle."""

    initial_counts: Counter[str]
    counts: Counter[str]

    @property
    def has_fewer_nodes(self) -> bool:
        return len(self.counts) < min(len(self.initial_counts), self.counts.total())

    @property
    def peak_count(self) -> int:
        return max(self.counts.values(), default=0)

    @property
    def is_concentrated(self) -> bool:
        growth = max(self.counts.total() / self.initial_counts.total(), 1)
        peak_limit = math.ceil(max(self.initial_counts.values()) * growth) * _PEAK_TOLERANCE
        return self.has_fewer_nodes or self.peak_count > peak_limit

    @property
    def imbalance(self) -> int:
        """A figure that every useful move lowers."""
        return sum(count**2 for count in self.counts.values())

    def list_source_nodes(self) -> list[str]:
        return [node for node, count in self.counts.items() if count == self.peak_count]

    def list_nodes_to_avoid(self) -> list[str]:
        """Return the nodes on which a replacement would not improve the spread."""
        return [node for node, count in self.counts.items() if self.has_fewer_nodes or count >= self.peak_count - 1]


def count_pods_by_node(snapshot: Snapshot, workload: Workload) -> Counter[str]:
    return Counter(map(get_node_name, workload.list_serving_pods(snapshot)))


def collect_initial_counts(snapshot: Snapshot, decisions: Iterable[Decision]) -> dict[Workload, Counter[str]]:
    """Return the pod counts of the stateless Deployments that `decisions` move, if they run on several nodes."""
    workloads = {d.workload for d in decisions if d.leaves and d.workload.deployment and not get_claim_names(d.pod)}
    return {workload: counts for workload in workloads if len(counts := count_pods_by_node(snapshot, workload)) > 1}


def select_source_node(distributions: Mapping[Workload, Distribution]) -> tuple[str, list[Workload]]:
    """Return the node that is the fullest one of the most Deployments, and those Deployments."""
    workloads_by_node: dict[str, list[Workload]] = {}
    for workload, distribution in distributions.items():
        for node in distribution.list_source_nodes():
            workloads_by_node.setdefault(node, []).append(workload)
    return min(workloads_by_node.items(), key=lambda entry: (-len(entry[1]), entry[0]))


def build_rebalance_policy(policy: Policy) -> Policy:
    """Return `policy` for planning optional moves, which accept no outage and must not add nodes."""
    return replace(
        policy,
        consents={consent: patterns for consent, patterns in policy.consents.items() if consent is Consent.EMPTYDIR},
        is_rebalancing=True,
        keep_capacity=True,
        cluster_autoscaler=False,
    )


def select_handoff(
    index: ClusterIndex, policy: Policy, decisions: list[Decision], distribution: Distribution
) -> Decision | str:
    """Return the one of a Deployment's `decisions` to execute, or why no pod can move without a risk."""
    safe_decisions = (d for d in decisions if d.verdict is Verdict.HANDOFF and not (d.warnings or d.is_leader))
    decision = next(safe_decisions, None)
    if decision is None:
        causes = (d.reason if d.refuses else "; ".join(d.warnings) for d in decisions)
        return next(filter(None, causes), "it cannot move by a handoff")
    if needs_load_balancer_delay(index.snapshot, policy, decision.pod):
        return "a load balancer depends on the nodes that have its pods"
    pod = {**decision.pod, "spec": {**decision.pod["spec"], "preemptionPolicy": "Never"}}
    simulator = SchedulingSimulator(index, frozenset(distribution.list_nodes_to_avoid()))
    # With Pacing.KEEP_ONE the handoff is required: it is rolled back if no replacement becomes available.
    return simulator.check_schedulable(pod, beside_old_pod=True) or replace(decision, pacing=Pacing.KEEP_ONE)
