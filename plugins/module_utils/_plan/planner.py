"""The planner, shared by check mode, the plan module and the drain."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from .._cluster.services import get_eviction_rank
from .._cluster.volumes import find_pod_lifetime_volumes
from .._cluster.workload import Workload, find_workload, is_serving
from .._objects import Obj, get_full_name, get_name, get_nested, is_finished
from .rules.balancer_outages import evaluate_unreachable_services
from .rules.chain import evaluate_pod, find_skip_reason
from .rules.pod_context import NodeBatch, PodContext, find_excluding_option
from .rules.pod_warnings import iter_warnings
from .rules.siblings import Siblings, WorkloadPods
from .scheduling.cluster_index import ClusterIndex
from .scheduling.preemption import Preemption
from .scheduling.simulator import SchedulingSimulator

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence

    from .._cluster.snapshot import Snapshot
    from .decision import Decision
    from .policy import Policy

_HPA = "HorizontalPodAutoscaler"
_DEFAULT_STABILIZATION_SECONDS = 300


def plan_drain(
    snapshot: Snapshot, policy: Policy, batches: Iterable[Sequence[str]], returning: Collection[str] = ()
) -> list[Decision]:
    """Return a decision for each pod on the nodes in `batches`, each preempted workload and each unreachable Service.

    `returning` names the nodes that will be restored before their capacity is needed.
    """
    index, hpas = ClusterIndex(snapshot, returning), _index_hpas(snapshot)
    preemption = Preemption(index, policy)
    pods_by_workload: dict[Workload, WorkloadPods] = {}
    decisions: list[Decision] = []
    for nodes in batches:
        pods = [pod for node in nodes for pod in sorted(snapshot.list_pods_on_node(node), key=get_full_name)]
        draining_nodes = frozenset(nodes)
        batch = NodeBatch(
            snapshot,
            policy,
            draining_nodes,
            SchedulingSimulator(index, draining_nodes),
            has_ordinary_pods(pods, policy, snapshot.now),
        )
        workloads = [find_workload(snapshot, pod) for pod in pods]
        draining_pods: dict[Workload, list[Obj]] = defaultdict(list)
        for pod, workload in zip(pods, workloads, strict=True):
            draining_pods[workload].append(pod)
            if workload not in pods_by_workload:
                pods_by_workload[workload] = WorkloadPods(index, workload)
        siblings = {
            workload: _build_siblings(batch, pods_by_workload[workload], group)
            for workload, group in draining_pods.items()
        }
        pod_decisions = [
            _build_decision(
                PodContext(batch, pod, workload, siblings[workload], hpas.get((workload.kind, workload.full_name)))
            )
            for pod, workload in zip(pods, workloads, strict=True)
        ]
        decisions += [*pod_decisions, *preemption.simulate_preemptions(draining_nodes, pod_decisions)]
        decisions += evaluate_unreachable_services(index, policy, draining_nodes, pod_decisions)
    return decisions


def has_ordinary_pods(pods: Iterable[Obj], policy: Policy, now: float) -> bool:
    """Return True if `pods` contains a non-critical pod that the drain still has to remove."""
    return any(not (get_eviction_rank(pod) or is_finished(pod) or find_skip_reason(pod, policy, now)) for pod in pods)


def _build_siblings(batch: NodeBatch, pods: WorkloadPods, draining_pods: list[Obj]) -> Siblings:
    selected_pods = [pod for pod in draining_pods if not find_excluding_option(batch.policy, pod)]
    ready_pods = [pod for pod in selected_pods if is_serving(batch.snapshot, pod)]
    disrupted_pods = (
        ready_pods
        if len(selected_pods) == len(draining_pods)
        else [pod for pod in draining_pods if is_serving(batch.snapshot, pod) and batch.is_pod_disrupted(pod)]
    )
    return Siblings(pods, selected_pods, ready_pods, disrupted_pods)


def _build_decision(pod_context: PodContext) -> Decision:
    decision = evaluate_pod(pod_context)
    hpa = pod_context.hpa if decision.leaves else None
    warnings = tuple(dict.fromkeys((*pod_context.warnings, *iter_warnings(pod_context, decision, hpa))))
    reason = decision.reason
    if decision.leaves and not (decision.awaits or decision.refuses):
        scratch_reasons = find_pod_lifetime_volumes(pod_context.snapshot, pod_context.pod)
        if scratch_volumes := ", ".join(f"{name} ({text})" for name, text in scratch_reasons.items() if text):
            reason += f"; scratch volumes: {scratch_volumes}"
    if not (warnings or hpa or pod_context.consents_used or reason != decision.reason):
        return decision
    consents_used = tuple(dict.fromkeys(pod_context.consents_used))
    return replace(decision, reason=reason, warnings=warnings, hpa=hpa, consents_used=consents_used)


def _index_hpas(snapshot: Snapshot) -> dict[tuple[str, str], Obj]:
    """Return the summary of each HPA for the plan's rows, keyed by the kind and full name of its target."""
    summaries = {}
    for hpa in snapshot.list_all(_HPA):
        spec, target = hpa["spec"], hpa["spec"]["scaleTargetRef"]
        window_seconds = get_nested(
            spec, "behavior", "scaleDown", "stabilizationWindowSeconds", default=_DEFAULT_STABILIZATION_SECONDS
        )
        summaries[target["kind"], f"{hpa['metadata']['namespace']}/{target['name']}"] = {
            "name": get_name(hpa),
            "min": spec.get("minReplicas", 1),
            "max": spec["maxReplicas"],
            "stabilization_window_seconds": window_seconds,
        }
    return summaries
