"""Detects admission webhooks with failurePolicy: Fail whose last backend pod the drain would stop."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from ..._objects import Obj, get_full_name, get_labels, get_name, get_namespace, get_nested, get_node_name, get_uid
from ..._selectors import matches_selector
from .. import remediations
from ..decision import Blocker

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from .pod_context import PodContext

_KINDS = (VALIDATING_WEBHOOKS.kind, MUTATING_WEBHOOKS.kind)
_POD_STARTUP_REQUESTS = (("CREATE", "pods"), ("CREATE", "pods/binding"), ("UPDATE", "pods/status"))
_UNLABELLED_RESOURCES = ("pods/binding", "pods/eviction")  # objectSelector sees the Binding or Eviction, not the pod.


def find_webhook_deadlocks(pod_context: PodContext, draining_pods: Sequence[Obj]) -> list[Blocker]:
    """Return a blocker for each webhook that, with `pod_context.pod` down, rejects a request needed to end the outage.

    Other effects on admission, and deadlocks that depend on matchConditions, are added to `pod_context.warnings`.
    """
    blockers = []
    for configuration, webhook in _find_unserved_webhooks(pod_context):
        subject = f"it is the last backend of webhook {webhook['name']} (failurePolicy: Fail)"
        deadlock = _describe_deadlock(pod_context, webhook, draining_pods)
        if not deadlock:
            pod_context.warnings.append(f"{subject}, so the requests that it matches fail during the outage")
        elif webhook["has_match_conditions"]:
            pod_context.warnings.append(f"{subject}; unless its matchConditions exclude the request, {deadlock}")
        else:
            remediation = remediations.format_selector_variable("skip_pods", pod_context.pod)
            path = ("webhooks", webhook["name"], "failurePolicy")
            blockers.append(Blocker(f"{subject}, and {deadlock}", remediation, configuration, (path,)))
    return blockers


def _find_unserved_webhooks(pod_context: PodContext) -> Iterator[tuple[Obj, Obj]]:
    """Yield each configuration and webhook whose Service has no ready endpoint once the pod has stopped."""
    snapshot = pod_context.snapshot
    services = {get_full_name(service): service for service in snapshot.find_selecting("Service", pod_context.pod)}
    if not services:
        return
    configurations = [configuration for kind in _KINDS for configuration in snapshot.list_in_namespace(kind, "")]
    if not all(map(snapshot.get_fact, _KINDS)) and _is_down_until_restore(pod_context):
        pod_context.warnings.append(
            "if it serves an admission webhook on Nodes, the node cannot be uncordoned; to check that, "
            f"grant list on {VALIDATING_WEBHOOKS.plural} and {MUTATING_WEBHOOKS.plural}"
        )
    for configuration in configurations:
        for webhook in configuration["derived"]["required_webhooks"]:
            service = services.get(webhook["service"])
            if service and not pod_context.batch.has_remaining_endpoint(service):
                yield configuration, webhook


def _is_down_until_restore(pod_context: PodContext) -> bool:
    return not pod_context.is_replaced or pod_context.find_scheduling_blocker() is not None


def _describe_deadlock(pod_context: PodContext, webhook: Obj, draining_pods: Sequence[Obj]) -> str:
    """Return which required request `webhook` would reject, or "" if the outage ends by itself."""
    pod, snapshot = pod_context.pod, pod_context.snapshot
    for operation, resource in _POD_STARTUP_REQUESTS if pod_context.is_replaced else ():
        if _matches_request(pod_context, webhook, operation, resource, pod):
            return f"{operation} {resource} would be rejected for its own replacement"
    if not _is_down_until_restore(pod_context):
        return ""
    prefix = "no replacement can start on another node, so"
    node = snapshot.get_node(get_node_name(pod))
    if node and _matches_request(pod_context, webhook, "UPDATE", "nodes", node):
        return f"{prefix} {get_name(node)} could never be uncordoned"
    for other_pod in draining_pods:
        if _matches_request(pod_context, webhook, "DELETE", "pods", other_pod):
            return f"{prefix} the kubelet could not delete {get_full_name(other_pod)}"
        if get_uid(other_pod) != get_uid(pod) and _matches_request(
            pod_context, webhook, "CREATE", "pods/eviction", other_pod
        ):
            return f"{prefix} {get_full_name(other_pod)} could not be evicted"
    return ""


def _matches_request(pod_context: PodContext, webhook: Obj, operation: str, resource: str, obj: Obj) -> bool:
    """Return True if the API server calls `webhook` for `operation` on `resource` of the core object `obj`."""
    if get_namespace(obj):
        namespace = pod_context.snapshot.get("Namespace", "", get_namespace(obj))
        if not matches_selector(webhook["namespaceSelector"], get_labels(namespace) if namespace else {}):
            return False
    if not matches_selector(webhook["objectSelector"], {} if resource in _UNLABELLED_RESOURCES else get_labels(obj)):
        return False
    name, _, subresource = resource.partition("/")
    patterns = {resource, f"{name}/*", "*/*", f"*/{subresource}" if subresource else "*"}
    scope = "Namespaced" if get_namespace(obj) else "Cluster"
    return any(
        {"", "*"}.intersection(rule["apiGroups"])
        and {operation, "*"}.intersection(rule["operations"])
        and patterns.intersection(rule["resources"])
        and get_nested(rule, "scope", default="*") in (scope, "*")
        for rule in webhook["rules"]
    )
