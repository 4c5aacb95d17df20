"""Predicts which pods on other nodes the scheduler would preempt for a batch's replacements."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._cluster.snapshot import ReadRequest
from ..._cluster.workload import Workload, find_workload, is_run_to_completion, is_serving
from ..._objects import Obj, get_name, get_node_name, get_priority, get_uid
from ..decision import Blocker, Decision, Verdict
from ..policy import Consent
from ..remediations import format_consent_variable
from .cluster_index import get_preemption_threshold
from .pod_resources import compute_pod_resources, get_host_ports, has_port_conflict
from .simulator import SchedulingSimulator

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from ..policy import Policy
    from .cluster_index import ClusterIndex, NodeFit

_WORKLOAD_KINDS = ("Pod", "ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")


@dataclass(frozen=True)
class _PreemptionOption:
    """A node on which a pod fits after `preempted_pods` are removed."""

    node: Obj
    preempted_pods: list[Obj]

    @property
    def cost(self) -> tuple[int, int]:
        """The scheduler's sort key: the highest priority among the preempted pods, then their count."""
        return max(map(get_priority, self.preempted_pods)), len(self.preempted_pods)


def _disable_preemption(pod: Obj) -> Obj:
    return {**pod, "spec": {**pod["spec"], "preemptionPolicy": "Never"}}


class Preemption:
    """Selects the pods to preempt in the same way as the scheduler."""

    def __init__(self, index: ClusterIndex, policy: Policy) -> None:
        self._index, self._snapshot, self._policy = index, index.snapshot, policy
        self._options: dict[NodeFit, list[_PreemptionOption]] = {}

    def simulate_preemptions(self, draining_nodes: Collection[str], decisions: list[Decision]) -> Iterator[Decision]:
        """Yield a decision for each workload that would have a pod preempted on a node outside `draining_nodes`."""
        moving_decisions = [
            decision for decision in decisions if decision.leaves and decision.is_replaced and not decision.awaits
        ]
        # Pods below the default priority are placeholders, which exist to be preempted.
        if not any(get_preemption_threshold(decision.pod) > 0 for decision in moving_decisions):
            return
        simulator, used_nodes = SchedulingSimulator(self._index, draining_nodes), set(draining_nodes)
        preemptions: dict[Workload, list[tuple[Obj, Decision]]] = defaultdict(list)
        for decision in sorted(moving_decisions, key=lambda decision: -get_priority(decision.pod)):
            pod = decision.pod
            if get_preemption_threshold(pod) <= 0 or not simulator.reserve_capacity(
                _disable_preemption(pod), beside_old_pod=decision.surges
            ):
                continue
            check_affinity = simulator.affinity.build_node_filter(pod, beside_old_pod=decision.surges)
            options = (choice for choice in self._list_options(pod) if get_name(choice.node) not in used_nodes)
            if option := next((choice for choice in options if not check_affinity(choice.node)), None):
                used_nodes.add(get_name(option.node))
                for preempted_pod in option.preempted_pods:
                    if get_priority(preempted_pod) < 0:
                        continue
                    for kind in _WORKLOAD_KINDS:
                        self._snapshot.request_read(ReadRequest(kind, preempted_pod["metadata"]["namespace"]))
                    preemptions[find_workload(self._snapshot, preempted_pod)].append((preempted_pod, decision))
        for workload, entries in preemptions.items():
            yield self._build_decision(
                workload, {get_uid(preempted_pod) for preempted_pod, _cause in entries}, *entries[0], draining_nodes
            )

    def _build_decision(
        self,
        workload: Workload,
        preempted_uids: set[str],
        preempted_pod: Obj,
        cause: Decision,
        draining_nodes: Collection[str],
    ) -> Decision:
        reason = (
            f"the replacement of {cause.workload.full_name} fits only "
            f"by preempting its pod on {get_node_name(preempted_pod)}"
        )
        remaining_pods = (
            pod for pod in workload.list_serving_pods(self._snapshot) if get_uid(pod) not in preempted_uids
        )
        has_remaining_pod = any(get_node_name(pod) not in draining_nodes for pod in remaining_pods)
        if (
            has_remaining_pod
            or not is_serving(self._snapshot, preempted_pod)
            or is_run_to_completion(preempted_pod, workload)
        ):
            return Decision(
                preempted_pod, workload, cause.node, Verdict.SKIP, "on another node", leaves=False, warnings=(reason,)
            )
        reason += ", and it has no other Ready pod"
        is_allowed = self._policy.allows(Consent.DOWNTIME, workload)
        remediation = format_consent_variable(self._policy, Consent.DOWNTIME, workload)
        blocker = Blocker(reason, remediation, cause.pod, (("spec", "priorityClassName"),), (Consent.DOWNTIME,))
        return Decision(
            *(preempted_pod, workload, cause.node, Verdict.DOWNTIME, reason, (blocker,)),
            refuses=not is_allowed,
            outage=True,
            leaves=False,
            consents_used=(Consent.DOWNTIME,) if is_allowed else (),
        )

    def _list_options(self, pod: Obj) -> list[_PreemptionOption]:
        fit = self._index.get_fit(pod)
        if fit not in self._options:
            options = (_PreemptionOption(node, self._select_preempted_pods(node, pod, fit)) for node in fit.nodes)
            self._options[fit] = sorted(
                (option for option in options if option.preempted_pods), key=lambda option: option.cost
            )
        return self._options[fit]

    def _select_preempted_pods(self, node: Obj, pod: Obj, fit: NodeFit) -> list[Obj]:
        """Return the lower-priority pods on `node` that the scheduler would preempt for `pod`."""
        free_resources = Counter(self._index.get_free_resources(node, pod))
        free_resources.subtract(fit.requests)
        active_pods = self._index.list_non_preemptible_pods(node, _disable_preemption(pod))
        lower_priority_pods = (other for other in active_pods if get_priority(other) < get_priority(pod))
        preempted_pods = []
        for other in sorted(lower_priority_pods, key=lambda other: -get_priority(other)):
            exceeds_capacity = any(compute_pod_resources(other)[name] > free_resources[name] for name in fit.requests)
            if exceeds_capacity or has_port_conflict(get_host_ports(pod), get_host_ports(other)):
                preempted_pods.append(other)
            else:
                free_resources.subtract(compute_pod_resources(other))
        return preempted_pods
