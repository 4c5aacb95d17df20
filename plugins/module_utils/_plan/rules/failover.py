"""The rule for a leader: its eviction is a failover, unless a switchover or its operator moves the role first."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from ..._cluster import leaders, pdb_status
from ..._objects import get_full_name, get_labels, get_namespace, get_nested
from ..._text import format_truncated_list
from ..decision import Blocker, Decision, Verdict
from ..policy import Consent

if TYPE_CHECKING:
    from ..._cluster.leaders import Leadership
    from .pod_context import PodContext


def evaluate_leader(pod_context: PodContext, decision: Decision) -> Decision:
    """Return `decision`, which ignores roles, adjusted for the case that the pod is a leader."""
    leadership = pod_context.leadership
    if leadership is None:
        return decision
    decision = replace(decision, is_leader=True)
    candidates = leaders.list_candidates(pod_context.snapshot, pod_context.pod, pod_context.workload)
    # The switchover precedes every eviction, so a sibling that is drained too cannot take over.
    has_staying_candidate = not all(map(pod_context.batch.is_pod_disrupted, candidates))
    if leadership.rule and has_staying_candidate:
        reason = decision.reason if decision.refuses else f"a leader, so it is switched over first; {decision.reason}"
        return replace(decision, reason=reason, switchover=leadership.rule)
    if _is_held_for_operator(pod_context):
        return decision
    if decision.outage and not has_staying_candidate:
        return decision  # No sibling remains to take over, so the cause is the outage and not the role.
    blocker = _build_failover_blocker(pod_context, leadership)
    if pod_context.opt_out and not decision.refuses:
        reason = f"opted out by {pod_context.opt_out}; {blocker.reason}"
        return replace(decision, reason=reason, outage=True, fails_over=True)
    if pod_context.use_consent(Consent.DOWNTIME) and decision.refuses:
        return decision
    blockers = (blocker, *(decision.blockers if decision.refuses or decision.outage else ()))
    return replace(
        decision,
        verdict=Verdict.BLOCKED if decision.verdict is Verdict.BLOCKED else Verdict.DOWNTIME,
        reason="; ".join(entry.reason for entry in blockers),
        blockers=blockers,
        refuses=not pod_context.has_consent(Consent.DOWNTIME),
        outage=True,
        fails_over=True,
    )


def _is_held_for_operator(pod_context: PodContext) -> bool:
    """Return True if an operator's PDB forbids the eviction for as long as the pod is the leader."""
    return any(
        pdb_status.find_managing_operator(pdb, pod_context.pod)
        and pod_context.siblings.get_pdb_share(pdb).headroom <= 0
        for pdb in pod_context.pdbs
    )


def _build_failover_blocker(pod_context: PodContext, leadership: Leadership) -> Blocker:
    if leadership.rule:
        reason = "it is a leader, and no sibling on another node is Ready to take over in a switchover"
        return pod_context.attach_consents(Blocker(reason), Consent.DOWNTIME)
    if leadership.services:
        selector = leadership.services[0]["spec"]["selector"]
        names = format_truncated_list(map(get_full_name, leadership.services))
        evidence = f"Service {names} selects only this pod"
    else:
        siblings = leaders.list_siblings(pod_context.snapshot, pod_context.pod, pod_context.workload)
        own_labels = get_nested(pod_context.workload.obj, "spec", "selector", "matchLabels", default={})
        shared = {key: value for key, value in own_labels.items() if get_labels(siblings[0]).get(key) == value}
        selector, evidence = shared | leadership.labels, f"only this pod has {_format_labels(leadership.labels)}"
    rule = {"namespace": get_namespace(pod_context.pod), "selector": _format_labels(selector), "tasks": "FILE"}
    blocker = Blocker(
        f"it is a leader ({evidence}) and no rule in switchovers matches it, so its eviction is a failover, "
        "which can lose writes",
        f"add {json.dumps(rule)} to node_maintenance_switchovers, where FILE has the tasks that move the role",
        next(iter(leadership.services), None),
        (("spec", "selector"),) if leadership.services else (),
    )
    return pod_context.attach_consents(blocker, Consent.DOWNTIME)


def _format_labels(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
