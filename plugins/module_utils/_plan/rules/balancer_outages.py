"""The Services whose load balancer has no usable node once a batch's nodes are excluded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import services
from ..._cluster.balancer_targets import EXCLUSION_LABEL, is_local_balancer, is_permanently_excluded
from ..._cluster.snapshot import ReadRequest
from ..._cluster.workload import Workload
from ..._objects import Obj, get_full_name, get_name, get_namespace, get_node_name, get_uid, is_healthy, is_ready
from ..._text import format_truncated_list
from .. import remediations
from ..decision import Blocker, Decision, Verdict
from ..delays import needs_load_balancer_delay
from ..policy import Consent
from .chain import find_skip_reason

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Sequence

    from ..policy import Policy
    from ..scheduling.cluster_index import ClusterIndex


def find_stranded_services(index: ClusterIndex, policy: Policy, draining_nodes: Collection[str]) -> list[Obj]:
    """Return the Services that become unreachable from outside if `draining_nodes` get the exclusion label.

    A pod that moves counts as reachable, because the rules and the drain put its replacement on a target node.
    """
    snapshot, targets = index.snapshot, _list_draining_targets(index, draining_nodes)
    if not targets:
        return []
    if not index.has_balancer_target_outside(draining_nodes):
        snapshot.request_read(ReadRequest("Service"))
        return sorted(filter(services.has_node_balancer, snapshot.list_all("Service")), key=get_full_name)
    local_services = {
        get_uid(service): service
        for name in targets
        for pod in snapshot.list_pods_on_node(name)
        if is_healthy(pod) and find_skip_reason(pod, policy, snapshot.now)
        for service in snapshot.find_selecting("Service", pod)
        if is_local_balancer(service) and services.has_node_balancer(service)
    }

    def is_reachable_afterwards(pod: Obj) -> bool:
        if get_node_name(pod) in draining_nodes:
            return not find_skip_reason(pod, policy, snapshot.now)
        return index.is_balancer_target(get_node_name(pod))

    return [
        service
        for service in local_services.values()
        if not any(
            is_healthy(pod) and is_reachable_afterwards(pod)
            for pod in index.find_matching_pods(get_namespace(service), {"matchLabels": service["spec"]["selector"]})
        )
    ]


def has_downtime_consent(policy: Policy, service: Obj) -> bool:
    return policy.allows(Consent.DOWNTIME, _to_workload(service))


def evaluate_unreachable_services(
    index: ClusterIndex, policy: Policy, draining_nodes: Collection[str], decisions: Sequence[Decision]
) -> Iterator[Decision]:
    """Yield a decision for each Service that becomes unreachable from outside.

    The decision's `pod` is the Service itself, because it may have no pod on `draining_nodes`.
    """
    moving_pods = (decision.pod for decision in decisions if decision.leaves and not decision.outage)
    if not (policy.in_cycle or any(needs_load_balancer_delay(index.snapshot, policy, pod) for pod in moving_pods)):
        return
    reported_services = {name for decision in decisions if decision.outage for name in decision.emptied_services}
    for service in find_stranded_services(index, policy, draining_nodes):
        if get_full_name(service) in reported_services:
            continue
        targets, workload = _list_draining_targets(index, draining_nodes), _to_workload(service)
        reason = (
            f"its load balancer has no usable node besides {format_truncated_list(targets)}: the others are not Ready"
        )
        reason += ", have no Ready pod of it" if is_local_balancer(service) else ""
        reason += f" or have the label {EXCLUSION_LABEL}"
        reason += "; a lower max_unavailable keeps one in service" if len(targets) > 1 else ""
        is_allowed = has_downtime_consent(policy, service)
        blocker = Blocker(
            reason,
            remediations.format_consent_variable(policy, Consent.DOWNTIME, workload),
            consents=(Consent.DOWNTIME,),
        )
        yield Decision(
            *(service, workload, targets[-1], Verdict.DOWNTIME, reason, (blocker,)),
            refuses=not is_allowed,
            outage=True,
            leaves=False,
            emptied_services=(get_full_name(service),) if policy.may_reboot else (),
            consents_used=(Consent.DOWNTIME,) if is_allowed else (),
        )


def _list_draining_targets(index: ClusterIndex, draining_nodes: Collection[str]) -> list[str]:
    nodes = filter(None, map(index.snapshot.get_node, sorted(draining_nodes)))
    return [get_name(node) for node in nodes if is_ready(node) and not is_permanently_excluded(node)]


def _to_workload(service: Obj) -> Workload:
    return Workload(get_uid(service), "Service", get_namespace(service), get_name(service), None)
