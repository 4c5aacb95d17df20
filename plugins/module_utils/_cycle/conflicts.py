"""Finds the nodes that must not be out of service together, because their stopped pods share an allowance."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._cluster import pdb_status
from .._objects import get_full_name, get_nested

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

    from .._cluster.snapshot import Snapshot
    from .._cluster.workload import Workload
    from .._plan.decision import Decision


@dataclass(frozen=True)
class Allowance:
    """At most `max_pods` of a group of pods may be down at once. `pod_counts` has the number on each node."""

    subject: str
    max_pods: int
    pod_counts: Mapping[str, int]

    def is_exceeded_by(self, nodes: Iterable[str]) -> bool:
        """Return True if `nodes` conflict. Whether a single node may go is for the plan to decide."""
        counts = [self.pod_counts[node] for node in nodes if node in self.pod_counts]
        return len(counts) > 1 and sum(counts) > self.max_pods


def find_allowances(snapshot: Snapshot, decisions: Iterable[Decision], *, keep_capacity: bool) -> list[Allowance]:
    """Return the allowances of the pods in `decisions` that stay down for as long as their node is out."""
    pod_counts: dict[str, Counter[str]] = defaultdict(Counter)
    max_pods: dict[str, int] = {}
    for decision in (decision for decision in decisions if decision.stays_down):
        workload, pdbs = decision.workload, snapshot.find_selecting(pdb_status.KIND, decision.pod)
        limits = {
            f"PDB {get_full_name(pdb)}": get_nested(pdb, "status", "currentHealthy", default=0)
            - get_nested(pdb, "status", "desiredHealthy", default=0)
            for pdb in pdbs
        }
        if minimum := decision.group_minimum:
            limits[f"the pods of {minimum.group.subject}"] = minimum.spare_count
        subject = f"{workload.kind} {workload.full_name}"
        if subject not in max_pods:
            max_pods[subject] = _count_expendable_pods(snapshot, workload, bool(pdbs), keep_capacity)
        max_pods.update(limits)
        for key in (subject, *limits):
            pod_counts[key][decision.node] += 1
    return [Allowance(subject, max_pods[subject], counts) for subject, counts in pod_counts.items() if len(counts) > 1]


def _count_expendable_pods(snapshot: Snapshot, workload: Workload, has_pdb: bool, keep_capacity: bool) -> int:
    serving_count = len(workload.list_serving_pods(snapshot))
    if workload.kind != "StatefulSet" or has_pdb:
        return serving_count - 1
    majority = (workload.get_replicas(snapshot) or serving_count) // 2 + 1
    return 1 if keep_capacity else serving_count - majority


def find_harmful_batches(
    batches: Iterable[Collection[str]], decisions_alone: Iterable[Decision], decisions_together: Iterable[Decision]
) -> list[Allowance]:
    """Return an allowance of one node for each of `batches` whose plan is worse than those of its single nodes."""
    known = {(decision.node, decision.workload) for decision in decisions_alone if decision.outage}
    harmed = {
        decision.node: f"{decision.workload.kind} {decision.workload.full_name}"
        for decision in decisions_together
        if decision.refuses or (decision.outage and (decision.node, decision.workload) not in known)
    }
    allowances = []
    for batch in batches:
        if harmed_nodes := [node for node in batch if node in harmed]:
            # A single affected node may need any of the others, such as for capacity.
            nodes = harmed_nodes if len(harmed_nodes) > 1 else batch
            allowances.append(Allowance(harmed[harmed_nodes[0]], 1, dict.fromkeys(nodes, 1)))
    return allowances
