"""Selects the method, restart or handoff, that starts a pod's replacement before the pod stops."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from ..._cluster import pdb_status, rollout, services, volumes
from ..._cluster.volumes import DISKS, list_bound_volumes, list_inline_volumes, list_writable_claims, needs_attachment
from ..._objects import get_full_name, get_labels, get_name, get_nested
from ..._state.records import DRAIN_TAINT, TEMPLATE_HASH
from .. import remediations
from ..decision import Blocker, Decision, Pacing, Verdict
from ..delays import compute_deregistration_seconds, compute_settle_seconds, needs_load_balancer_delay
from ..policy import Consent, Strategy
from ..scheduling.node_filters import tolerates
from ..scheduling.pod_resources import find_quota_shortfall
from .blockers import build_pdb_blocker

if TYPE_CHECKING:
    from ..._cluster.snapshot import Snapshot
    from ..._objects import Obj
    from .pod_context import PodContext


def choose_surge_method(pod_context: PodContext, surge_reason: str) -> Decision | Blocker:
    """Return a restart or handoff decision, or the blocker of both. `surge_reason` says why eviction is unsafe."""
    deployment = pod_context.workload.deployment
    if deployment is None:
        return Blocker(f"a {pod_context.workload.kind} cannot surge (only a Deployment can)")
    if pod_context.opt_out:
        return Blocker(f"it is opted out of surging by {pod_context.opt_out}")
    strategy = (
        pod_context.policy.strategy if pod_context.chosen_strategy == Strategy.AUTO else pod_context.chosen_strategy
    )
    restart_blocker = _find_restart_blocker(pod_context, deployment, is_explicit=strategy == Strategy.RESTART)
    hold_seconds = 0 if restart_blocker else _calculate_hold_seconds(pod_context)
    hold_error = _check_hold(deployment, hold_seconds)
    restart_risk = hold_error or _check_restart_under_hpa(pod_context)
    uses_handoff = (
        bool(restart_blocker) or strategy == Strategy.HANDOFF or bool(restart_risk and strategy != Strategy.RESTART)
    )
    method_blocker = _find_handoff_blocker(pod_context, deployment) if uses_handoff else None
    if method_blocker and not restart_blocker and pod_context.chosen_strategy == Strategy.AUTO:
        # The workload did not select handoff itself, so fall back to a restart.
        uses_handoff, method_blocker = False, None
    if restart_blocker and not method_blocker and strategy == Strategy.RESTART:
        strategy_blocker = replace(restart_blocker, reason=f"{restart_blocker.reason}, and the strategy is restart")
        method_blocker = pod_context.attach_handoff_remediation(strategy_blocker)
    if blocker := _find_second_pod_blocker(pod_context) or _find_template_hash_blocker(pod_context):
        return blocker
    if method_blocker:  # Report a scheduling blocker first, because changing the method would not resolve it.
        return pod_context.find_scheduling_blocker() or method_blocker
    if blocker := pod_context.find_scheduling_blocker(beside_old_pod=True, reserves=True):
        return blocker
    if uses_handoff:
        handoff_reason = restart_blocker.reason if restart_blocker else restart_risk or "the strategy is handoff"
        reason = f"{surge_reason}; {handoff_reason}, so the pod is detached and serves until replaced"
        return pod_context.build_decision(Verdict.HANDOFF, reason, pacing=Pacing.KEEP_ONE)
    if hold_error:
        pod_context.warnings.append(
            f"{hold_error}, so its old pod stops while still in its Services; give it a preStop sleep"
        )
    reason = f"{surge_reason}; a rollout restart starts the new pod first"
    return pod_context.build_decision(
        Verdict.RESTART, reason, pacing=Pacing.KEEP_ONE, hold_seconds=0 if hold_error else hold_seconds
    )


def find_surge_pod_blocker(pod_context: PodContext, deployment: Obj) -> Blocker | None:
    """Return the blocker of a handoff whose only purpose is to keep the capacity of `deployment`, or None.

    No node capacity is reserved, because workloads that would otherwise have an outage take priority.
    """
    if Strategy.RESTART in (pod_context.policy.strategy, pod_context.chosen_strategy):
        return Blocker("the strategy is restart")
    if tolerates(pod_context.pod["spec"], DRAIN_TAINT):
        return Blocker("its tolerations allow a surge pod on this node")
    return (
        _find_handoff_blocker(pod_context, deployment)
        or _find_second_pod_blocker(pod_context)
        or _find_template_hash_blocker(pod_context)
        or pod_context.find_scheduling_blocker(beside_old_pod=True)
    )


def _calculate_hold_seconds(pod_context: PodContext) -> int:
    """Return the minReadySeconds that keeps a restart's old pod until the drain stops it, or 0 if none is needed."""
    snapshot, policy, pod = pod_context.snapshot, pod_context.policy, pod_context.pod
    seconds = compute_deregistration_seconds(snapshot, policy, pod) + compute_settle_seconds(snapshot, policy, pod)
    seconds += 2 * policy.load_balancer_delay if needs_load_balancer_delay(snapshot, policy, pod) else 0
    # A critical pod always needs a hold, which the drain extends until the non-critical pods have left.
    leaves_last = pod_context.batch.has_ordinary_pods and services.get_eviction_rank(pod)
    return math.ceil(seconds) + rollout.HOLD_MARGIN_SECONDS if seconds or leaves_last else 0


def _check_hold(deployment: Obj, hold_seconds: int) -> str:
    """Return why minReadySeconds of `deployment` cannot be set to `hold_seconds`, or "" if it can."""
    if not hold_seconds:
        return ""
    if deployment["derived"]["min_ready_is_stated"] or rollout.get_min_ready_seconds(deployment):
        return "its manifest sets minReadySeconds"
    if rollout.get_max_hold_seconds(deployment) < hold_seconds:
        return f"its progressDeadlineSeconds does not allow minReadySeconds={hold_seconds}"
    return ""


def _check_restart_under_hpa(pod_context: PodContext) -> str:
    """Return a reason if an HPA may add old-template pods that a restart stops without deregistration."""
    may_scale = pod_context.hpa is not None and pod_context.hpa["max"] > 1
    snapshot, policy, pod = pod_context.snapshot, pod_context.policy, pod_context.pod
    needs_deregistration = may_scale and compute_deregistration_seconds(snapshot, policy, pod)
    return "its HPA may add pods that a restart would stop again" if needs_deregistration else ""


def _find_restart_blocker(pod_context: PodContext, deployment: Obj, *, is_explicit: bool) -> Blocker | None:
    """Return the blocker of a rollout restart, or None. `is_explicit` skips only the ownerReferences check."""
    owners = deployment["metadata"].get("ownerReferences")
    if deployment["spec"]["replicas"] > 1:
        reason, path = "a restart would replace all its replicas", ("spec", "replicas")
    elif rollout.is_paused(deployment):
        reason, path = "its Deployment is paused", ("spec", "paused")
    elif rollout.may_stop_old_pod_first(deployment):
        reason, path = "its spec.strategy stops the old pod first", ("spec", "strategy")
    elif rollout.is_rolling(deployment):
        reason, path = "a restart would use the template whose rollout has stalled", ("spec", "template")
    elif owners and not is_explicit:
        reason, path = f"{owners[0]['kind']} {owners[0]['name']} owns it", ("metadata", "ownerReferences")
    elif deployment["derived"]["restart_is_applied"] and pod_context.chosen_strategy != Strategy.RESTART:
        reason, path = "a restart would conflict with its next server-side apply", ("spec", "template")
    else:
        return None
    return Blocker(reason, obj=deployment, paths=(path,))


def _find_handoff_blocker(pod_context: PodContext, deployment: Obj) -> Blocker | None:
    blocker = _find_detach_blocker(pod_context, deployment)
    # Unlike a restart, a handoff ends with an eviction, so the PDB must allow one.
    if pod_context.pdbs and pod_context.siblings.get_pdb_share(pdb := pod_context.pdbs[0]).headroom < 0:
        reason, consents = "a surge pod would not satisfy its PDB", () if blocker else (Consent.BYPASS_PDB,)
        return replace(build_pdb_blocker(pdb, "", ""), reason=reason, consents=consents)
    return blocker


def _find_detach_blocker(pod_context: PodContext, deployment: Obj) -> Blocker | None:
    if pod_context.chosen_strategy != Strategy.HANDOFF:
        if path := rollout.find_no_surge_field(deployment):
            setting = "strategy.type: Recreate" if path[-1] == "type" else "maxSurge: 0"
            return pod_context.attach_handoff_remediation(
                Blocker(f"{setting} forbids a second copy", "", deployment, (path,))
            )
        if deployment["spec"]["replicas"] == 1 and (shared_volumes := volumes.list_shared_volumes(pod_context.pod)):
            blocker = pod_context.build_pod_blocker(
                f"two copies would write to {shared_volumes[0]}", ("spec", "volumes")
            )
            return pod_context.attach_handoff_remediation(blocker)
    if TEMPLATE_HASH not in get_labels(pod_context.pod):
        return Blocker(f"it has no {TEMPLATE_HASH} label, which a handoff requires")
    return None


def _find_template_hash_blocker(pod_context: PodContext) -> Blocker | None:
    """Return a blocker if a selector uses pod-template-hash, which a handoff or restart changes."""
    for kind in ("Service", pdb_status.KIND, "NetworkPolicy"):
        for obj in pod_context.find_label_dependents(kind, TEMPLATE_HASH):
            field = "podSelector" if kind == "NetworkPolicy" else "selector"
            labels = obj["spec"][field] if kind == "Service" else obj["spec"][field].get("matchLabels", {})
            remediation = remediations.format_kubectl_command("edit", obj)
            if TEMPLATE_HASH in labels and len(labels) > 1:
                label_patch = {TEMPLATE_HASH: None}
                remediation = remediations.format_patch_command(
                    obj, {field: label_patch if kind == "Service" else {"matchLabels": label_patch}}
                )
            reason = f"{kind} {get_full_name(obj)} selects on {TEMPLATE_HASH}, which a restart or handoff changes"
            return Blocker(reason, remediation, obj, (("spec", field),))
    return None


def _find_second_pod_blocker(pod_context: PodContext) -> Blocker | None:
    snapshot, pod = pod_context.snapshot, pod_context.pod
    if pod["spec"].get("volumes"):
        if volumes.list_bound_volumes(snapshot, pod) and (blocker := pod_context.find_scheduling_blocker()):
            return blocker
        if blocker := find_exclusive_volume_blocker(snapshot, pod, allow_concurrent_writes=True):
            return blocker if blocker.obj else pod_context.build_pod_blocker(blocker.reason, ("spec", "volumes"))
        if pod_context.chosen_strategy == Strategy.AUTO and (
            blocker := find_exclusive_volume_blocker(snapshot, pod, allow_concurrent_writes=False)
        ):
            return pod_context.attach_handoff_remediation(blocker)
    for quota in snapshot.list_in_namespace("ResourceQuota", pod_context.workload.namespace):
        if required_limits := find_quota_shortfall(quota, pod):
            reason = f"ResourceQuota {get_full_name(quota)} has no {' or '.join(required_limits)} left for a second pod"
            paths = tuple(("spec", "hard", name) for name in required_limits)
            return Blocker(reason, remediations.format_patch_command(quota, {"hard": required_limits}), quota, paths)
    return None


def find_exclusive_volume_blocker(snapshot: Snapshot, pod: Obj, *, allow_concurrent_writes: bool) -> Blocker | None:
    """Return a blocker if `pod` has a volume that a second pod on another node cannot use at the same time.

    `allow_concurrent_writes` accepts a writable ReadWriteOnce volume that needs no attachment.
    """
    if disks := list_inline_volumes(pod, DISKS):
        return Blocker(f"its {disks[0]} is a disk that only one node can mount read-write")
    for claim, volume in list_bound_volumes(snapshot, pod):
        modes = get_nested(volume or claim, "spec", "accessModes", default=[])
        is_writable = get_name(claim) in list_writable_claims(pod)
        if "ReadWriteOncePod" in claim["spec"].get("accessModes", ()):
            reason = "is ReadWriteOncePod"
        elif "ReadWriteMany" in modes or ("ReadOnlyMany" in modes and not (is_writable and "ReadWriteOnce" in modes)):
            continue
        elif needs_attachment(snapshot, volume):
            reason = "is ReadWriteOnce and attaches to one node at a time"
        elif is_writable and not allow_concurrent_writes:
            reason = "is ReadWriteOnce, so pods on two nodes must not write to it"
        else:
            continue
        return Blocker(f"PVC {get_full_name(claim)} {reason}", obj=claim, paths=(("spec", "accessModes"),))
    return None
