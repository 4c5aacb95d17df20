"""The final rule for a Ready pod: evict it if that is safe and allowed, otherwise surge, wait or refuse."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..._cluster import pdb_status, rollout
from ..._cluster.balancer_targets import requires_target_node
from ..._cluster.quorum import find_quorum_risk
from ..._objects import get_claim_names, get_full_name, get_name, get_node_name, get_uid
from ..._text import format_count
from .. import remediations
from ..decision import Blocker, Decision, GroupMinimum, Pacing, Verdict
from ..policy import Consent, Strategy
from .blockers import build_pdb_blocker
from .devices import find_node_bound_claim, list_named_claims
from .group_availability import find_group_minimum
from .pod_context import may_land_on_excluded_node
from .surge_method import choose_surge_method, find_exclusive_volume_blocker, find_surge_pod_blocker

if TYPE_CHECKING:
    from ..._cluster.quorum import QuorumRisk
    from .pod_context import PodContext


def evaluate_ready_pod(pod_context: PodContext) -> Decision:
    decision = _choose_verdict(pod_context)
    is_evicted = decision.verdict in (Verdict.EVICT, Verdict.WAIT, Verdict.DOWNTIME) and pod_context.is_replaced
    return replace(decision, stays_down=True) if is_evicted and pod_context.find_scheduling_blocker() else decision


def _choose_verdict(pod_context: PodContext) -> Decision:
    evicts_all_first = _must_evict_all_first(pod_context)
    outage_reason = _find_outage_reason(pod_context, evicts_all_first) or describe_balancer_outage(pod_context)
    pdb_blocker = _find_pdb_blocker(pod_context, evicts_all_first)
    strategy_reason = "the workload has strategy=handoff" if pod_context.chosen_strategy == Strategy.HANDOFF else ""
    surge_blocker = None
    if surge_reason := outage_reason or (pdb_blocker.reason if pdb_blocker else strategy_reason):
        surge_result = choose_surge_method(pod_context, surge_reason)
        if isinstance(surge_result, Decision):
            return surge_result
        surge_blocker = surge_result
    elif required_count := _compute_required_capacity(pod_context):
        surge_blocker = find_surge_pod_blocker(pod_context, pod_context.workload.deployment or {})
        if surge_blocker is None:
            reason = (
                f"its maxUnavailable requires {format_count(required_count, 'Ready pod')}, so it serves until replaced"
            )
            return pod_context.build_decision(Verdict.HANDOFF, reason, pacing=Pacing.ROLLOUT)
        pod_context.warnings.append(
            f"it will have fewer Ready pods than its maxUnavailable requires, because {surge_blocker.reason}"
        )
    risk, group_minimum = _find_quorum_risk(pod_context, evicts_all_first), None
    if outage_reason and not risk:
        group_result = find_group_minimum(pod_context)
        if isinstance(group_result, GroupMinimum):
            outage_reason, group_minimum = "", group_result
        elif group_result:
            outage_reason += f" ({group_result})"
    operator = pdb_status.find_managing_operator(pod_context.pdbs[0], pod_context.pod) if pod_context.pdbs else ""
    if pdb_blocker and surge_blocker and not operator:
        return _build_pdb_blocked_decision(pod_context, pdb_blocker, surge_blocker, outage_reason)
    scheduling_blocker = pod_context.find_scheduling_blocker() if pod_context.is_replaced else None
    if scheduling_blocker and not may_land_on_excluded_node(pod_context):
        pending_warning = "its replacement stays Pending until the node is restored"
        is_duplicate = surge_blocker and surge_blocker.reason == scheduling_blocker.reason
        pod_context.warnings.append(
            pending_warning if is_duplicate else f"{scheduling_blocker.reason}, so {pending_warning}"
        )
    if pdb_blocker:
        pod_context.warnings.append(
            f"the drain fails after drain_timeout unless {operator} relaxes its PDB; some operators need a manual step"
        )
    if outage_reason and surge_blocker:
        return _build_outage_decision(pod_context, outage_reason, surge_blocker)
    if risk and risk.is_persistent:
        return _evaluate_quorum_loss(pod_context, risk)
    if group_minimum:
        pacing, explanation = Pacing.GROUP, f"pods of other workloads keep {group_minimum.group.subject} available"
    else:
        pacing = _choose_pacing(pod_context, replacements_pending=bool(scheduling_blocker or evicts_all_first))
        explanation = _explain_safe_eviction(pod_context, pacing)
    wait_cause = _find_wait_cause(pod_context, risk, pdb_blocker, operator)
    return pod_context.build_decision(
        Verdict.WAIT if wait_cause else Verdict.EVICT,
        wait_cause or explanation,
        pacing=pacing,
        group_minimum=group_minimum,
    )


def _find_wait_cause(
    pod_context: PodContext, risk: QuorumRisk | None, pdb_blocker: Blocker | None, operator: str
) -> Blocker | str:
    """Return why the eviction has to wait, or "" if it does not."""
    if risk and not pod_context.has_consent(Consent.DOWNTIME):
        return f"waiting for its StatefulSet: {risk.reason}"
    if pdb_blocker:
        reason = f"{pdb_blocker.reason}, but {operator} may relax it after the cordon"
        return replace(pdb_blocker, reason=reason, remediation="")
    if pod_context.pdbs and pdb_status.get_disruptions_allowed(pdb := pod_context.pdbs[0]) == 0:
        return build_pdb_blocker(pdb, "allows no eviction until more of its pods are Ready", "")
    return ""


def _find_quorum_risk(pod_context: PodContext, evicts_all_first: bool) -> QuorumRisk | None:
    """Return the quorum risk of evicting the pod, or None. A PDB takes precedence over this check."""
    if pod_context.pdbs:
        return None
    unreplaced_pods = pod_context.siblings.draining_ready_pods if evicts_all_first else []
    uids, names = set(map(get_uid, unreplaced_pods)), set(map(get_name, unreplaced_pods))
    risk = find_quorum_risk(pod_context.snapshot, pod_context.workload, pod_context.pod, uids, names)
    if risk and risk.member_names & names:
        return replace(risk, reason=f"{risk.reason}, and no replacement can start during the drain")
    return risk


def _evaluate_quorum_loss(pod_context: PodContext, risk: QuorumRisk) -> Decision:
    blocker = pod_context.attach_consents(Blocker(risk.reason), Consent.DOWNTIME)
    pacing = Pacing.KEEP_ONE if pod_context.siblings.remaining_count else Pacing.NONE
    return pod_context.build_decision(Verdict.DOWNTIME, blocker, outage=risk.loses_majority, pacing=pacing)


def _compute_required_capacity(pod_context: PodContext) -> int:
    """Return replicas minus maxUnavailable if keeping that many pods Ready requires a surge pod, else 0."""
    deployment, siblings = pod_context.workload.deployment, pod_context.siblings
    if not (deployment and pod_context.policy.keep_capacity and rollout.get_max_surge(deployment)):
        return 0
    max_unavailable = 0 if pod_context.policy.is_rebalancing else rollout.get_max_unavailable(deployment)
    required_count = min(deployment["spec"]["replicas"] - max_unavailable, len(siblings.pods.serving))
    needs_surge_pod = (
        siblings.remaining_count < required_count and not pod_context.opt_out and not rollout.is_rolling(deployment)
    )
    return required_count if needs_surge_pod else 0


def _choose_pacing(pod_context: PodContext, *, replacements_pending: bool) -> Pacing:
    if not pod_context.is_replaced:
        return Pacing.NONE
    is_paced_by_pdb = pod_context.workload.kind == "StatefulSet" and pod_context.pdbs
    supports_steps = (
        pod_context.workload.obj and pod_context.workload.kind in ("Deployment", "StatefulSet") and not is_paced_by_pdb
    )
    if not (supports_steps and pod_context.policy.keep_capacity):
        return Pacing.KEEP_ONE
    if replacements_pending and len(pod_context.siblings.draining_ready_pods) > 1:
        pod_context.warnings.append("no replacement can start during the drain, so only 1 pod is sure to stay Ready")
    return Pacing.KEEP_ONE if replacements_pending else Pacing.STEPWISE


def _explain_safe_eviction(pod_context: PodContext, pacing: Pacing) -> str:
    if pod_context.workload.job:
        return "its Job recreates it on another node"
    if pod_context.workload.kind == "Pod":
        return "it has no controller; force allows deleting it permanently"
    if not pod_context.siblings.remaining_count:
        return "evicted in steps that keep a pod Ready"
    suffix = (
        "; evicted in steps" if pacing is Pacing.STEPWISE and len(pod_context.siblings.draining_ready_pods) > 1 else ""
    )
    return f"{format_count(pod_context.siblings.remaining_count, 'Ready pod')} on other nodes{suffix}"


def _must_evict_all_first(pod_context: PodContext) -> bool:
    """Return True if all the workload's draining pods must stop before any replacement can start."""
    pods = pod_context.siblings.draining_ready_pods
    if len(pods) < 2:
        return False
    device_claim = find_node_bound_claim(pod_context.snapshot, pod_context.pod, pod_context.batch.draining_nodes)
    if device_claim and all(device_claim in list_named_claims(pod) for pod in pods[:2]):
        return True
    volume_blocker = find_exclusive_volume_blocker(pod_context.snapshot, pod_context.pod, allow_concurrent_writes=True)
    is_shared = volume_blocker and (
        not volume_blocker.obj or all(get_name(volume_blocker.obj) in get_claim_names(pod) for pod in pods[:2])
    )
    return bool(is_shared or pod_context.find_scheduling_blocker())


def _find_outage_reason(pod_context: PodContext, evicts_all_first: bool) -> str:
    """Return why evictions alone would leave the workload with no Ready pod, or "" if they would not."""
    siblings = pod_context.siblings
    if pod_context.workload.kind == "Pod":
        services = pod_context.snapshot.find_selecting("Service", pod_context.pod)
        emptied_service = next(
            (service for service in services if not pod_context.batch.has_remaining_endpoint(service)), None
        )
        return f"it is the last Ready pod of Service {get_full_name(emptied_service)}" if emptied_service else ""
    if pod_context.workload.job or siblings.remaining_count:
        return ""
    if len(siblings.draining_ready_pods) > 1:
        return f"all {len(siblings.draining_ready_pods)} Ready pods are on draining nodes" if evicts_all_first else ""
    if len(siblings.pods.serving) > 1 and siblings.pods.on_stale_heartbeat_nodes:
        return "it is the only Ready pod on a node with a current heartbeat"
    return "it is the only Ready pod"


def _find_pdb_blocker(pod_context: PodContext, evicts_all_first: bool) -> Blocker | None:
    """Return a blocker if the PDB can never allow the required evictions, else None."""
    if not pod_context.pdbs:
        return None
    pdb = pod_context.pdbs[0]
    share = pod_context.siblings.get_pdb_share(pdb)
    eviction_count = share.draining_count if evicts_all_first else 1
    if share.headroom >= eviction_count:
        return None
    if defect := pdb_status.find_defect(pdb):
        reason = f"never allows an eviction, because {defect}"
    elif share.headroom > 0:
        # The PDB is valid and only this batch exceeds it, so no patch is suggested.
        allowed = format_count(share.headroom, "disruption")
        reason = f"allows {allowed}, but {share.draining_count} pods must stop before a replacement can start"
        return build_pdb_blocker(pdb, reason, "")
    elif share.headroom + share.broken_count > 0:
        reason = f"allows no eviction because of {format_count(share.broken_count, 'failing pod')} on other nodes"
    else:
        reason = "never allows an eviction"
    # maxUnavailable works only for a controller with a scale subresource.
    if defect or pod_context.workload.get_replicas(pod_context.snapshot) is None:
        limits = {
            "minAvailable": max(len(pod_context.siblings.pods.serving) - eviction_count, 0),
            "maxUnavailable": None,
        }
    else:
        limits = {"minAvailable": None, "maxUnavailable": eviction_count + share.broken_count}
    return build_pdb_blocker(pdb, reason, remediations.format_patch_command(pdb, limits))


def _build_pdb_blocked_decision(
    pod_context: PodContext, pdb_blocker: Blocker, surge_blocker: Blocker, outage_reason: str
) -> Decision:
    blocker = replace(pdb_blocker, reason=f"{pdb_blocker.reason}, and {surge_blocker.reason}")
    can_surge_after_remediation = bool(surge_blocker.remediation) and not pod_context.accepts_outage
    if can_surge_after_remediation:
        blocker = replace(
            blocker, remediation=surge_blocker.remediation, needs_handoff_choice=surge_blocker.needs_handoff_choice
        )
    blockers = [pod_context.attach_consents(blocker, Consent.BYPASS_PDB)]
    can_surge_with_pdb_bypass = Consent.BYPASS_PDB in surge_blocker.consents
    if outage_reason and not (pod_context.accepts_outage or can_surge_with_pdb_bypass):
        remediation_avoids_outage = can_surge_after_remediation or surge_blocker.obj is pod_context.pdbs[0]
        blockers.append(
            pod_context.attach_consents(
                Blocker(outage_reason, blocker.remediation if remediation_avoids_outage else ""), Consent.DOWNTIME
            )
        )
    decision = pod_context.build_decision(Verdict.BLOCKED, "; ".join(entry.reason for entry in blockers))
    return replace(decision, blockers=tuple(blockers))


def _build_outage_decision(pod_context: PodContext, outage_reason: str, surge_blocker: Blocker) -> Decision:
    if pod_context.opt_out:
        return pod_context.build_decision(
            Verdict.EVICT, f"opted out of surging by {pod_context.opt_out}; {outage_reason}", outage=True
        )
    blocker = replace(surge_blocker, reason=f"{outage_reason}, and {surge_blocker.reason}")
    has_scale = pod_context.workload.obj and pod_context.workload.kind in ("StatefulSet", "ReplicaSet")
    if blocker.obj is None and has_scale and len(pod_context.siblings.draining_ready_pods) == 1:
        blocker = replace(blocker, obj=pod_context.workload.obj, paths=(("spec", "replicas"),))
    return pod_context.build_decision(
        Verdict.DOWNTIME, pod_context.attach_consents(blocker, Consent.DOWNTIME), outage=True
    )


def describe_balancer_outage(pod_context: PodContext) -> str:
    """Return why evictions could leave Ready pods only on nodes that their load balancer does not target, or "".

    This applies only to a Service with externalTrafficPolicy: Local.
    """
    batch, siblings = pod_context.batch, pod_context.siblings
    if not requires_target_node(pod_context.snapshot, pod_context.pod) or any(
        not batch.is_pod_disrupted(pod) and batch.simulator.index.is_balancer_target(get_node_name(pod))
        for pod in siblings.pods.serving
    ):
        return ""
    if siblings.remaining_count:
        return "its other Ready pods are on nodes that are excluded from its load balancer"
    if len(siblings.draining_ready_pods) > 1 and may_land_on_excluded_node(pod_context):
        return "all its Ready pods must move, and a replacement could start on a node excluded from its load balancer"
    return ""
