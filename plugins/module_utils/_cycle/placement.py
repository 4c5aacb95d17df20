"""Decides which waiting nodes the replacement pods of a drain should avoid, and for how long."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._objects import Obj, get_condition, get_node_name, is_cordoned, is_ready
from .._plan.decision import Pacing
from .._plan.scheduling.node_filters import CORDON_TAINT, find_exclusion_reason

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping, Sequence

    from .._cluster.snapshot import Snapshot
    from .._cluster.workload import Workload
    from .._plan.decision import Decision


@dataclass(frozen=True)
class Placement:
    """The scheduling preference for the replacements of one drain."""

    pod_counts: Mapping[Workload, int]  # The initial pod count of each workload that needs it until the drain ends.
    needs_last_node: bool  # A pod fits no finished node, so one waiting node must stay preferred.
    sibling_nodes: frozenset[str]  # They have a member of a StatefulSet whose replacement fits no finished node.

    def list_nodes_to_avoid(self, waiting: Sequence[str]) -> list[str]:
        """Return those of `waiting`, which is in the order of maintenance, that the scheduler should avoid."""
        if not (self.needs_last_node and waiting):
            return list(waiting)
        # A follower on its leader's node could not take over in a switchover.
        last_node = next((name for name in reversed(waiting) if name not in self.sibling_nodes), waiting[-1])
        return [name for name in waiting if name != last_node]

    def is_complete(self, snapshot: Snapshot) -> bool:
        """Return True once each workload has its pods again, and the scheduler has bound or rejected all of them."""
        for workload, pod_count in self.pod_counts.items():
            pods, replicas = workload.list_active_pods(snapshot), workload.get_replicas(snapshot)
            has_all_pods = len(pods) >= (pod_count if replicas is None else min(replicas, pod_count))
            if not (has_all_pods and all(get_node_name(pod) or get_condition(pod, "PodScheduled") for pod in pods)):
                return False
        return True


def plan_placement(
    snapshot: Snapshot, decisions: Iterable[Decision], nodes: Mapping[str, Obj], unfinished: Collection[str]
) -> Placement | None:
    """Return the placement for `decisions`, or None if they need none.

    A replica that fits no node outside `unfinished` gets no preference. It has to move again wherever it starts,
    and a preference would only concentrate its workload on the last node.
    """
    final_nodes = [node for name, node in nodes.items() if name not in unfinished]
    final_nodes = [node for node in final_nodes if is_ready(node) and not is_cordoned(node)]
    pod_counts: dict[Workload, int] = {}
    sibling_nodes: set[str] = set()
    has_required_surge = needs_last_node = False
    for decision in (decision for decision in decisions if decision.moves and decision.workload not in pod_counts):
        # The cordon taint lags behind spec.unschedulable on a node that was just restored.
        reasons = (find_exclusion_reason(node, decision.pod["spec"], (CORDON_TAINT["key"],)) for node in final_nodes)
        fits_final_node = not all(reasons)
        if decision.surges and decision.pacing is not Pacing.ROLLOUT:
            has_required_surge = True
        elif fits_final_node or decision.outage:
            pod_counts[decision.workload] = len(decision.workload.list_active_pods(snapshot))
        else:
            if decision.workload.kind == "StatefulSet":
                sibling_nodes.update(map(get_node_name, decision.workload.list_active_pods(snapshot)))
            continue
        needs_last_node = needs_last_node or not fits_final_node
    if not (has_required_surge or pod_counts):
        return None
    return Placement(pod_counts, needs_last_node, frozenset(sibling_nodes))
