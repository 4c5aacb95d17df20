"""The final rule for a pod that is not serving: evict it immediately, unless its PDB prevents that."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..._cluster import pdb_status
from ..._cluster.pod_status import find_pod_problem
from ..._cluster.snapshot import UNHEALTHY_POLICY
from .. import remediations
from ..decision import Decision, Pacing, Verdict
from ..policy import Consent
from .blockers import build_pdb_blocker
from .surge_method import choose_surge_method

if TYPE_CHECKING:
    from .pod_context import PodContext


def evaluate_unready_pod(pod_context: PodContext, *, node_is_down: bool) -> Decision:
    problem = find_pod_problem(pod_context.pod)
    state = "its node is not Ready" if node_is_down else f"it {problem.text if problem else 'is not Ready'}"
    reason = (
        f"already failing before the drain: {state}"
        if problem or node_is_down
        else "not Ready, so it receives no requests"
    )
    # Pacing still applies, because the pod may become Ready before it is evicted.
    is_paced = pod_context.is_replaced and not (pod_context.accepts_outage or node_is_down)
    pacing = Pacing.KEEP_ONE if is_paced else Pacing.NONE
    if not pod_context.pdbs or pdb_status.allows_unready_eviction(pod_context.pdbs[0]):
        return pod_context.build_decision(Verdict.EVICT, reason, pacing=pacing)
    pdb = pod_context.pdbs[0]
    if node_is_down:
        surge_result = choose_surge_method(pod_context, f"{state} and its PDB has too few healthy pods")
        if isinstance(surge_result, Decision):
            return surge_result
    blocker = build_pdb_blocker(pdb, "already has too few healthy pods", "")
    blocker = replace(blocker, reason=f"{reason}; {blocker.reason}")
    if pdb_status.find_managing_operator(pdb, pod_context.pod):
        return pod_context.build_decision(Verdict.WAIT, blocker, pacing=pacing)
    remediation = remediations.format_kubectl_command("delete", pod_context.pod)
    if pod_context.snapshot.get_fact(UNHEALTHY_POLICY):
        remediation = remediations.format_patch_command(pdb, {UNHEALTHY_POLICY: "AlwaysAllow"})
    blocker = pod_context.attach_consents(replace(blocker, remediation=remediation), Consent.BYPASS_PDB)
    is_permanent = (problem or node_is_down) and not pod_context.siblings.others_may_recover
    return pod_context.build_decision(Verdict.BLOCKED if is_permanent else Verdict.WAIT, blocker, pacing=pacing)
