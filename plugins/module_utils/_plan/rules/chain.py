"""The ordered rules that determine a pod's verdict. The first rule that returns a decision applies."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..._clock import parse_timestamp
from ..._cluster import rollout, services
from ..._cluster.pod_status import was_recently_ready
from ..._cluster.quorum import find_quorum_risk
from ..._cluster.snapshot import get_owner_ref
from ..._cluster.workload import is_serving
from ..._objects import (
    Obj,
    get_annotations,
    get_full_name,
    get_labels,
    get_name,
    get_nested,
    get_node_name,
    get_uid,
    is_deleting,
    is_finished,
    is_healthy,
    is_ready,
    is_static,
)
from ..._selectors import matches_selector
from ..._state.records import get_active_handoff, get_active_restart
from .. import remediations
from ..decision import AwaitedEvent, Blocker, Decision, Pacing, Verdict
from ..policy import Consent, Policy
from . import jobs
from .blockers import find_blockers
from .failover import evaluate_leader
from .live_migration import evaluate_operator_eviction
from .pod_context import find_excluding_option
from .ready_pod import evaluate_ready_pod
from .unready_pod import evaluate_unready_pod
from .webhooks import find_webhook_deadlocks

if TYPE_CHECKING:
    from .pod_context import PodContext

_REVISION = "deployment.kubernetes.io/revision"
_AWX_OPERATORS = ("awx-operator", "automationcontroller-operator")


def evaluate_pod(pod_context: PodContext) -> Decision:
    """Return the decision for a pod. A blocked pod is evaluated fully, so that one refusal lists every blocker."""
    for rule in (_evaluate_skipped_pod, _evaluate_terminating_pod, _evaluate_runner_pod, _evaluate_wait_for_completion):
        if decision := rule(pod_context):
            return decision
    blockers = find_blockers(pod_context)
    decision = (
        _evaluate_operator_task_pod(pod_context)
        or _evaluate_controller_state(pod_context)
        or _evaluate_by_health(pod_context)
    )
    if decision.is_replaced and not decision.awaits and _is_live(pod_context):
        decision = evaluate_leader(pod_context, decision)
    if decision.outage:
        blockers += find_webhook_deadlocks(pod_context, _list_draining_pods(pod_context))
    if not blockers:
        return decision
    blockers += decision.blockers if decision.refuses else ()
    reason = "; ".join(blocker.reason for blocker in blockers)
    return replace(decision, verdict=Verdict.BLOCKED, refuses=True, reason=reason, blockers=tuple(blockers))


def is_node_bound(pod: Obj) -> bool:
    """Return True if `pod` is a static pod or an unfinished DaemonSet pod."""
    return is_static(pod) or (get_nested(get_owner_ref(pod), "kind") == "DaemonSet" and not is_finished(pod))


def find_skip_reason(pod: Obj, policy: Policy, now: float) -> str | None:
    """Return why the drain skips `pod`, or None."""
    if option := find_excluding_option(policy, pod):
        return "not matched by pod_selector" if option == "pod_selector" else "matched by skip_pods"
    timeout_seconds = policy.skip_wait_for_delete_timeout
    if (
        timeout_seconds
        and is_deleting(pod)
        and now - parse_timestamp(pod["metadata"]["deletionTimestamp"]) > timeout_seconds
    ):
        return "terminating for longer than skip_wait_for_delete_timeout"
    if not is_node_bound(pod):
        return None
    return (
        "a static pod, which the kubelet runs from a file"
        if is_static(pod)
        else "a DaemonSet pod, which stays on the node"
    )


def _list_draining_pods(pod_context: PodContext) -> list[Obj]:
    snapshot = pod_context.snapshot
    pods = (pod for node in sorted(pod_context.batch.draining_nodes) for pod in snapshot.list_pods_on_node(node))
    return [pod for pod in pods if not find_skip_reason(pod, pod_context.policy, snapshot.now)]


def _evaluate_skipped_pod(pod_context: PodContext) -> Decision | None:
    reason = find_skip_reason(pod_context.pod, pod_context.policy, pod_context.snapshot.now)
    if reason is None:
        return None
    if not (pod_context.policy.may_reboot and is_healthy(pod_context.pod)):
        return pod_context.build_decision(Verdict.SKIP, reason)
    emptied_services = tuple(map(get_full_name, _find_services_emptied_by_reboot(pod_context)))
    impact = "it is down while the node reboots"
    impact += f", and Service {', '.join(emptied_services)} has no other ready endpoint" if emptied_services else ""
    if find_excluding_option(pod_context.policy, pod_context.pod):
        pod_context.warnings.append(
            impact if emptied_services or pod_context.siblings.remaining_count else f"{impact}, with no other Ready pod"
        )
    elif emptied_services:
        blocker = pod_context.attach_consents(Blocker(impact), Consent.DOWNTIME)
        return pod_context.build_decision(
            Verdict.DOWNTIME, blocker, outage=True, leaves=False, emptied_services=emptied_services
        )
    stays_down = not is_node_bound(pod_context.pod)
    return pod_context.build_decision(Verdict.SKIP, reason, emptied_services=emptied_services, stays_down=stays_down)


def _find_services_emptied_by_reboot(pod_context: PodContext) -> list[Obj]:
    if get_nested(pod_context.workload.obj, "status", "numberReady", default=0) > len(pod_context.batch.draining_nodes):
        return []  # The DaemonSet has Ready pods on other nodes, so its pods need not be read.
    return [
        service
        for service in services.find_services(pod_context.snapshot, pod_context.pod)
        # An internal Local Service serves only this node's pods, and a headless one is typically for scraping.
        if not (services.is_internal_local(service) or services.is_headless(service))
        and not pod_context.batch.has_remaining_endpoint(service)
    ]


def _evaluate_terminating_pod(pod_context: PodContext) -> Decision | None:
    if is_deleting(pod_context.pod):
        return pod_context.build_decision(Verdict.WAIT, "already terminating", awaits=AwaitedEvent.DELETION)
    if is_deleting(pod_context.snapshot.get("Namespace", "", pod_context.workload.namespace) or pod_context.pod):
        return pod_context.build_decision(Verdict.WAIT, "its namespace is terminating", awaits=AwaitedEvent.DELETION)
    if is_finished(pod_context.pod):
        return pod_context.build_decision(Verdict.EVICT, "finished", is_replaced=False)
    return None


def _evaluate_runner_pod(pod_context: PodContext) -> Decision | None:
    labels, awx_job = get_labels(pod_context.pod), pod_context.policy.awx_job
    if get_name(pod_context.pod) == pod_context.policy.own_pod or (
        awx_job and labels.get("ansible-awx-job-id") == awx_job
    ):
        reason = "this pod runs the playbook, so evicting it would end the run"
    elif awx_job and labels.get("app.kubernetes.io/managed-by") in _AWX_OPERATORS:
        reason = "this pod is part of AWX, so evicting it would end the AWX job"
    else:
        return None
    remediation = f"run again for {get_node_name(pod_context.pod)} from outside the cluster, or after moving the pod"
    return pod_context.build_decision(Verdict.BLOCKED, Blocker(reason, remediation), hosts_this_run=True)


def _evaluate_wait_for_completion(pod_context: PodContext) -> Decision | None:
    policy, job = pod_context.policy, pod_context.workload.job
    cause: Blocker | str
    if any(matches_selector(selector, get_labels(pod_context.pod)) for selector in policy.wait_for_pods):
        cause = "matched by wait_for_pods, so the drain waits for it to finish"
    elif policy.wait_for_jobs and pod_context.runs_to_completion:
        cause = "wait_for_jobs=true, so the drain waits for its Job to finish"
    elif job is None or pod_context.opt_out:
        return None
    else:
        pod_count = max(len(pod_context.siblings.draining_ready_pods), 1)
        path = jobs.find_job_failing_field(
            job, pod_count, by_eviction_api=not pod_context.has_consent(Consent.BYPASS_PDB)
        )
        if not path or pod_context.use_consent(Consent.DOWNTIME):
            return None
        reason = f"an eviction would fail its Job ({path[-1]}), so the drain waits for it to finish"
        blocker = Blocker(reason, obj=job, paths=(path,))
        cause = pod_context.attach_consents(blocker, Consent.DOWNTIME)
    pod_context.warnings.append(
        "it must finish within drain_timeout, or the drain fails after the other pods have moved"
    )
    return pod_context.build_decision(Verdict.WAIT, cause, awaits=AwaitedEvent.COMPLETION, is_replaced=False)


def _evaluate_operator_task_pod(pod_context: PodContext) -> Decision | None:
    """Return a decision for an operator's run-to-completion pod, whose work no other pod takes over."""
    workload = pod_context.workload
    if workload.job or workload.is_deleted or workload.kind == "Pod" or not pod_context.runs_to_completion:
        return None
    if not is_healthy(pod_context.pod):
        return None
    if decision := evaluate_operator_eviction(pod_context):
        return decision
    if pod_context.opt_out:
        return None
    reason = f"it runs to completion for its {workload.kind}, and an eviction would interrupt it"
    blocker = Blocker(
        reason,
        remediations.format_selector_variable("wait_for_pods", pod_context.pod),
        pod_context.pod,
        (("spec", "restartPolicy"),),
    )
    return pod_context.build_decision(
        Verdict.DOWNTIME, pod_context.attach_consents(blocker, Consent.DOWNTIME), outage=True
    )


def _evaluate_controller_state(pod_context: PodContext) -> Decision | None:
    """Return a decision if the pod's controller is deleted, scaled to zero, or in a rollout, restart or handoff."""
    pod, workload, deployment = pod_context.pod, pod_context.workload, pod_context.workload.deployment
    if workload.is_deleted:
        return pod_context.build_decision(Verdict.EVICT, f"its {workload.kind} is being deleted", is_replaced=False)
    if workload.get_replicas(pod_context.snapshot) == 0 and not get_active_handoff(pod):
        return pod_context.build_decision(
            Verdict.WAIT, f"its {workload.kind} is scaled to zero", awaits=AwaitedEvent.DELETION
        )
    if deployment is None:
        return None
    if handoff := get_active_handoff(pod):
        pacing = Pacing.ROLLOUT if handoff.for_capacity else Pacing.KEEP_ONE
        return pod_context.build_decision(
            Verdict.HANDOFF, "already detached from its ReplicaSet; the handoff continues", pacing=pacing
        )
    record = get_active_restart(deployment)
    if record and record.pod_uid == get_uid(pod):
        return pod_context.build_decision(
            Verdict.RESTART, "its Deployment was already restarted; the rollout continues", pacing=Pacing.KEEP_ONE
        )
    if not rollout.is_rolling(deployment) or not is_healthy(pod):
        return None
    if not rollout.has_exceeded_progress_deadline(deployment) and not _has_broken_new_pods(pod_context, deployment):
        is_evictable = all(pod_context.siblings.get_pdb_share(pdb).headroom > 0 for pdb in pod_context.pdbs)
        # Evict where that is safe, because a rollout may take longer than drain_timeout.
        if pod_context.siblings.remaining_count and is_evictable:
            pacing = Pacing.STEPWISE if pod_context.policy.keep_capacity else Pacing.KEEP_ONE
            return pod_context.build_decision(
                Verdict.EVICT, "its Deployment is in a rollout and has Ready pods on other nodes", pacing=pacing
            )
        rollout_blocker = Blocker(
            "its Deployment has a rollout in progress, which must finish first",
            remediations.format_kubectl_command("rollout status", deployment),
        )
        return pod_context.build_decision(Verdict.WAIT, rollout_blocker, awaits=AwaitedEvent.ROLLOUT)
    if pod_context.siblings.remaining_count or pod_context.opt_out or pod_context.use_consent(Consent.DOWNTIME):
        return None
    reason = "its rollout has stalled, and its last Ready pods are on this node"
    blocker = Blocker(
        reason, remediations.format_kubectl_command("rollout undo", deployment), deployment, (("spec", "template"),)
    )
    return pod_context.build_decision(Verdict.BLOCKED, pod_context.attach_consents(blocker, Consent.DOWNTIME))


def _has_broken_new_pods(pod_context: PodContext, deployment: Obj) -> bool:
    """Return True if new pods of `deployment` are failing, without waiting for progressDeadlineSeconds."""
    status, broken_pods = deployment.get("status", {}), pod_context.siblings.pods.broken
    if status.get("observedGeneration") != deployment["metadata"]["generation"] or not broken_pods:
        return False
    owner = pod_context.snapshot.get(
        "ReplicaSet", pod_context.workload.namespace, get_nested(get_owner_ref(broken_pods[-1]), "name")
    )
    return owner is not None and get_annotations(owner).get(_REVISION) == get_annotations(deployment).get(_REVISION)


def _is_live(pod_context: PodContext) -> bool:
    """Return True if the pod serves, or may only have failed one readiness check."""
    snapshot, pod = pod_context.snapshot, pod_context.pod
    return is_serving(snapshot, pod) or was_recently_ready(snapshot, pod)


def _evaluate_by_health(pod_context: PodContext) -> Decision:
    node = pod_context.snapshot.get_node(get_node_name(pod_context.pod))
    node_is_down = node is not None and not is_ready(node)
    if is_healthy(pod_context.pod) and not node_is_down:
        return evaluate_ready_pod(pod_context)
    if _should_treat_as_ready(pod_context):
        pod_context.warnings.append(
            "its readiness probe is failing, but it was Ready recently, so the plan treats it as Ready"
        )
        return evaluate_ready_pod(pod_context)
    return evaluate_unready_pod(pod_context, node_is_down=node_is_down)


def _should_treat_as_ready(pod_context: PodContext) -> bool:
    """Return True if a recently Ready pod still needs a surge or consent despite a failed probe."""
    snapshot, workload, pod = pod_context.snapshot, pod_context.workload, pod_context.pod
    if not (pod_context.is_replaced and was_recently_ready(snapshot, pod)):
        return False
    risk = None if pod_context.pdbs else find_quorum_risk(snapshot, workload, pod)
    return len(workload.list_active_pods(snapshot)) == 1 or (risk is not None and risk.is_persistent)
