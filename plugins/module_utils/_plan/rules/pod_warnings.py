"""Warnings about the risks of moving a pod. A warning does not block the drain."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import cilium, rollout, services
from ..._cluster.balancer_targets import EXCLUSION_LABEL
from ..._cluster.volumes import SAFE_TO_EVICT
from ..._objects import Obj, get_annotations, get_full_name, is_healthy
from ..._state.records import DRAIN_TAINT
from .. import remediations
from ..delays import compute_delay_after_pre_stop, get_pre_stop_seconds
from ..scheduling.node_filters import CORDON_TAINT, tolerates
from ..scheduling.pod_resources import get_host_ports
from .chain import is_node_bound
from .pod_context import HOSTNAME, may_land_on_excluded_node

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..decision import Decision
    from .pod_context import PodContext

_DNS_TTL_SECONDS = 30  # The TTL in kubeadm's CoreDNS configuration.
_HEADLESS_DELAY_SECONDS = _DNS_TTL_SECONDS + 5


def iter_warnings(pod_context: PodContext, decision: Decision, hpa: Obj | None) -> Iterator[str]:
    pod = pod_context.pod
    if not decision.leaves:
        if pod_context.policy.in_cycle and is_node_bound(pod) and not is_healthy(pod):
            yield "it is not Ready before the maintenance, so it will not be waited for afterwards"
        return
    if get_annotations(pod).get(SAFE_TO_EVICT) == "false":
        yield f'it has the annotation {SAFE_TO_EVICT}: "false"'
    if pod_context.policy.is_rebalancing:  # Only the risks to requests count.
        yield from _iter_service_warnings(pod_context, decision)
        yield from _iter_delay_warnings(pod_context)
        return
    if decision.surges and (min_ready_seconds := rollout.get_min_ready_seconds(pod_context.workload.obj)):
        yield f"its minReadySeconds adds {min_ready_seconds} s to the surge, within rollout_timeout"
    if hpa and decision.surges:
        yield (
            f"HPA {hpa['name']} may scale it between {hpa['min']} and {hpa['max']} replicas during the drain "
            f"(stabilization window {hpa['stabilization_window_seconds']} s)"
        )
    if decision.is_replaced and not decision.awaits:
        yield from _iter_scheduling_warnings(pod_context, decision)
        yield from _iter_address_warnings(pod)
        if is_healthy(pod) and not decision.outage:
            yield from _iter_service_warnings(pod_context, decision)
            yield from _iter_delay_warnings(pod_context)


def _iter_scheduling_warnings(pod_context: PodContext, decision: Decision) -> Iterator[str]:
    spec = pod_context.pod["spec"]
    if tolerates(spec, DRAIN_TAINT if decision.surges else CORDON_TAINT):
        workaround = remediations.format_selector_variable("skip_pods", pod_context.pod)
        hint = f"; to skip it: {workaround}" if workaround else ""
        yield f"it tolerates the drain's taints, so its replacement may land on this node and fail the drain{hint}"
    if not decision.surges and may_land_on_excluded_node(pod_context):
        yield (
            f"its replacement may start on a node with the label {EXCLUSION_LABEL}, where its load balancer "
            "cannot reach it; if so, delete that pod after the restore"
        )
    for constraint in spec.get("topologySpreadConstraints", ()):
        counts_drained_node = (
            constraint["whenUnsatisfiable"] == "DoNotSchedule" and constraint.get("nodeTaintsPolicy") != "Honor"
        )
        if counts_drained_node and constraint["topologyKey"] == HOSTNAME and len(pod_context.siblings.pods.serving) > 1:
            yield (
                "its topologySpreadConstraints count the drained node, so replacements may stay Pending; "
                "set nodeTaintsPolicy: Honor in the constraint"
            )


def _iter_address_warnings(pod: Obj) -> Iterator[str]:
    ports = ", ".join(map(str, sorted({number for number, _protocol, _address in get_host_ports(pod)})))
    if pod["spec"].get("hostNetwork") or ports:
        setting = "hostNetwork" if pod["spec"].get("hostNetwork") else f"hostPort {ports}"
        yield (
            f"it uses {setting}, so its address changes when it moves to another node, and a restore does not "
            "move it back; point clients at a Service, or pin it to its node"
        )


def _iter_service_warnings(pod_context: PodContext, decision: Decision) -> Iterator[str]:
    pod, policy = pod_context.pod, pod_context.policy
    pod_services = services.find_services(pod_context.snapshot, pod)
    if services.is_readiness_unproven(pod_context.snapshot, pod):
        yield (
            "the container behind its Service has no readiness probe, so it may be Ready before it listens; "
            f"the drain waits settle_time={policy.settle_time:g}s for each new pod"
        )
    for service in pod_services:
        name = f"Service {get_full_name(service)}"
        selects_all_pods = pod_context.siblings.pods.are_all_selected_by(service)
        if not (selects_all_pods or decision.is_leader or pod_context.batch.has_remaining_endpoint(service)):
            yield f"every ready endpoint of {name} is being drained, so it is down until another pod has its labels"
        if services.has_pod_ip_targets(service) and not pod["spec"].get("readinessGates"):
            yield f"a cloud load balancer targets its pod IPs through {name}; give it that balancer's readiness gate"
        is_local = services.is_external_local(service) or services.is_internal_local(service)
        if is_local and compute_delay_after_pre_stop(policy, pod):
            yield (
                f"{name} has a Local traffic policy, so the pod cannot be deregistered first and may drop requests "
                "from inside the cluster; give it a preStop sleep"
            )


def _iter_delay_warnings(pod_context: PodContext) -> Iterator[str]:
    """Yield a warning for each case in which the pod needs a longer deregistration_delay or a preStop sleep."""
    snapshot, policy, pod = pod_context.snapshot, pod_context.policy, pod_context.pod
    pod_services, pre_stop_seconds = services.find_services(snapshot, pod), get_pre_stop_seconds(policy, pod)
    if (
        pod_services
        and services.is_reset_when_unready(snapshot, pod_services)
        and compute_delay_after_pre_stop(policy, pod)
    ):
        yield (
            f"Cilium before {'.'.join(map(str, cilium.FIXED_VERSION))} resets the connections of a NotReady pod, so "
            f"deregistration_delay is not applied; upgrade Cilium, "
            f"or {_format_pre_stop_advice(policy.deregistration_delay)}"
        )
    has_ip_targets = services.has_balancer_gate(pod) or any(map(services.has_pod_ip_targets, pod_services))
    if has_ip_targets and pre_stop_seconds < policy.load_balancer_delay:
        yield (
            "a cloud load balancer targets its pod IPs, and may send requests after the pod is evicted, whatever "
            f"deregistration_delay is; to cover load_balancer_delay, "
            f"{_format_pre_stop_advice(policy.load_balancer_delay)}"
        )
    if any(map(services.is_headless, pod_services)) and pre_stop_seconds < _HEADLESS_DELAY_SECONDS:
        risk = f"clients of its headless Service may cache its address for a DNS TTL of {_DNS_TTL_SECONDS} s"
        advice = _format_pre_stop_advice(_HEADLESS_DELAY_SECONDS)
        if not services.may_deregister(snapshot, pod):
            yield f"{risk}; {advice}"
        else:
            is_sufficient = policy.deregistration_delay >= _HEADLESS_DELAY_SECONDS
            delay = (
                f"deregistration_delay={policy.deregistration_delay if is_sufficient else _HEADLESS_DELAY_SECONDS:g}s"
            )
            yield (
                f"{risk}; {delay} {'covers' if is_sufficient else 'would cover'} all but the lookups made while the "
                f"kubelet has reset it to Ready, for up to 1 s in every 10 s; to cover those too, {advice}"
            )


def _format_pre_stop_advice(seconds: float) -> str:
    return f"give each container a preStop sleep of {seconds:g} s, within terminationGracePeriodSeconds"
