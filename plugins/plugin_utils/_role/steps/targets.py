"""Selects a run's target nodes and matches them to inventory hosts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ....module_utils._cycle.schedule import sort_by_last_maintenance
from ....module_utils._errors import MaintenanceError, format_name_suggestions
from ....module_utils._kube import access
from ....module_utils._modules.options import parse_targets
from ....module_utils._read.nodes import read_nodes, select_nodes
from ....module_utils._text import format_truncated_list
from ..inventory import match_hosts
from ..options import TargetState, parse_state

if TYPE_CHECKING:
    from ....module_utils._objects import Obj
    from ..step_context import StepContext

# The controller, and the placeholder host that an earlier play may have added.
_NON_NODE_HOSTS = ("localhost", "127.0.0.1", "::1", "node-without-host")


def check_limit(step: StepContext) -> str:
    """Return an error if --limit leaves out a host that the shipped playbook needs."""
    works_on_hosts = step.run.hosts and step.cycle.works_on_hosts
    play_hosts = set(step.play.hosts)
    required_hosts = ["localhost", *(step.run.hosts.values() if works_on_hosts else ())]
    if excluded_hosts := [host for host in required_hosts if host not in play_hosts]:
        return (
            f"--limit leaves out {format_truncated_list(excluded_hosts)}, so nothing was done. Leave the limit empty, "
            "and choose the nodes with node_maintenance_nodes or node_maintenance_selector."
        )
    return ""


def list_target_hosts(step: StepContext) -> list[str]:
    """Return the play's hosts if neither nodes nor selector is defined. A blank value never selects all nodes."""
    hosts = step.play.hosts if parse_state(step.params) is TargetState.MAINTAINED else step.play.serial_group
    excluded_hosts = {*_NON_NODE_HOSTS, *step.play.lost_hosts}
    return [host for host in hosts if host not in excluded_hosts] if step.request["targets_play_hosts"] else []


def choose_targets(step: StepContext) -> dict[str, Obj]:
    """Set the run's targets and their hosts, and return all the cluster's nodes."""
    run, target_hosts = step.run, list_target_hosts(step)
    named, selector = ((), None) if target_hosts else parse_targets(step.params)
    with access.explain_forbidden(step.client, access.PLAN_PERMISSIONS):
        nodes = read_nodes(step.client)
    run.targets = select_nodes(step.client, nodes, named, selector)
    if selector:
        run.targets = sort_by_last_maintenance(nodes, run.targets)
    in_play = set(target_hosts)
    inventory = [host for host in step.play.list_inventory_hosts() if not target_hosts or host.name in in_play]
    matched = match_hosts(nodes, inventory, {*run.targets, *target_hosts})
    if target_hosts:
        node_of_host = {host: node for node, host in matched.items()}
        if unmatched_hosts := [host for host in target_hosts if host not in node_of_host]:
            raise MaintenanceError(
                f"No Node matches the host {format_truncated_list(unmatched_hosts)}. "
                f"Set node_maintenance_node on it to the Node's name."
                + format_name_suggestions(unmatched_hosts[0], nodes)
            )
        run.targets = [node_of_host[host] for host in target_hosts]
    run.hosts = {node: matched[node] for node in run.targets if node in matched}
    return nodes


def list_pending_in_serial_group(step: StepContext) -> list[str]:
    """Return this serial group's pending nodes. The last group also gets those whose hosts are not in the play."""
    run, group_hosts, in_play = step.run, set(step.play.serial_group), set(step.run.play_hosts.all)
    is_last = is_last_serial_group(step)
    return [
        node
        for node in run.pending
        if run.hosts.get(node) in group_hosts or (is_last and run.hosts.get(node) not in in_play) or run.is_playbook
    ]


def is_last_serial_group(step: StepContext) -> bool:
    hosts = step.run.play_hosts
    return set(hosts.all) - hosts.lost <= hosts.begun
