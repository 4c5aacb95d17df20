"""Switchover rules, and the decisions about one switchover: who may take over, and whether the role has moved."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ...module_utils._cluster.leaders import SwitchoverRule
from ...module_utils._errors import MaintenanceError
from ...module_utils._objects import (
    Obj,
    get_labels,
    get_name,
    get_namespace,
    get_nested,
    get_node_name,
    get_uid,
    is_healthy,
)
from ...module_utils._selectors import parse_selector
from ...module_utils._text import format_truncated_list

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

SWITCHOVER_OPTIONS: Obj = {
    "selector": {"type": "str", "required": True},
    "tasks": {"type": "path", "required": True},
    "namespace": {"type": "str"},
}


def parse_switchover_rule(entry: Obj) -> SwitchoverRule:
    selector, tasks, namespace = ((entry[key] or "").strip() for key in SWITCHOVER_OPTIONS)
    if not (selector and tasks):
        raise MaintenanceError(
            "switchovers: each rule needs a selector for the leader, like app=db,role=primary, and a file of tasks."
        )
    return SwitchoverRule(parse_selector("switchovers", selector), namespace or None, tasks)


def describe_pod(pod: Obj) -> Obj:
    """Return `pod` as a task file receives it."""
    return {
        "name": get_name(pod),
        "namespace": get_namespace(pod),
        "ip": get_nested(pod, "status", "podIP", default=""),
        "node": get_node_name(pod),
        "uid": get_uid(pod),
    }


def rank_candidates(
    pods: Iterable[Obj],
    *,
    draining_nodes: Collection[str],
    pending_nodes: Collection[str],
    finished_nodes: Collection[str],
) -> list[Obj]:
    """Return the `pods` that are not on `draining_nodes`. Those on `pending_nodes` come last: they would move again."""
    return sorted(
        (pod for pod in pods if get_node_name(pod) not in draining_nodes),
        key=lambda pod: (get_node_name(pod) in pending_nodes, get_node_name(pod) not in finished_nodes, get_name(pod)),
    )


def list_services_of_endpoint(slices: Iterable[Obj], pod: Obj) -> set[str]:
    """Return the names of the Services that have `pod`, as `describe_pod` returns it, as a ready endpoint."""
    return {
        get_labels(endpoint_slice).get("kubernetes.io/service-name", "")
        for endpoint_slice in slices
        for endpoint in endpoint_slice.get("endpoints") or ()
        if get_nested(endpoint, "conditions", "ready", default=True)
        # An application that writes its own endpoints may leave out the targetRef.
        and (get_nested(endpoint, "targetRef", "uid") == pod["uid"] or pod["ip"] in endpoint["addresses"])
    }


def check_switchover(switchover: Obj, labelled_pods: list[Obj], slices: list[Obj]) -> str:
    """Return what `switchover` still waits for, or "". `labelled_pods` are those that match its rule now."""
    leader, candidates = switchover["leader"], switchover["candidates"]
    if leader["uid"] in map(get_uid, labelled_pods):
        return f"{leader['name']} to lose the leader's label"
    ready_uids = {get_uid(pod) for pod in labelled_pods if is_healthy(pod)}
    successor = next((candidate for candidate in candidates if candidate["uid"] in ready_uids), None)
    if successor is None:
        names = format_truncated_list(candidate["name"] for candidate in candidates)
        return f"a candidate ({names}) to be Ready with the leader's label"
    moved_services = list_services_of_endpoint(slices, successor) - list_services_of_endpoint(slices, leader)
    if unmoved_services := sorted(set(switchover["services"]) - moved_services):
        return f"the endpoint of Service {format_truncated_list(unmoved_services)} to move to {successor['name']}"
    return ""


def build_kubectl_command(kubeconfig: object, context_name: str) -> list[str]:
    """Return a kubectl command with the run's kubeconfig files and context. It never contains a credential."""
    if isinstance(kubeconfig, dict):
        return ["kubectl"]
    paths = kubeconfig if isinstance(kubeconfig, list) else str(kubeconfig or "").strip().split(os.pathsep)
    search_path = os.pathsep.join(os.path.abspath(os.path.expanduser(path)) for path in paths if path)
    # --kubeconfig takes only one file.
    prefix = ["env", f"KUBECONFIG={search_path}"] if search_path else []
    return [*prefix, "kubectl", *([f"--context={context_name}"] if context_name else [])]
