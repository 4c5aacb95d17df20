"""Checks that stop a restore from uncordoning a node that is powered off or may still be running a task."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._cycle.stages import Stage, get_unfinished_progress
from .._kube.client import map_in_parallel
from .._kube.errors import Forbidden
from .._kube.resources import LEASES, NODES
from .._objects import Obj, get_boot_id, get_last_write_time, get_name, is_ready
from .._read import heartbeats
from .._state.records import has_own_cordon
from .._text import format_truncated_list

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._cycle.resuming import History
    from .._kube.client import Client
    from .session import Session

_HEARTBEAT_TIMEOUT_SECONDS = 90  # The node controller marks a node NotReady 50 s after its last heartbeat.
_POLL_SECONDS = 0.5


def find_interrupted_tasks(history: History, nodes: Sequence[Obj]) -> dict[str, str]:
    """Return a reason to keep the cordon, by node name, for each of `nodes` whose run was killed during its tasks."""
    reasons = {}
    for node in filter(has_own_cordon, nodes):
        progress, cycle = get_unfinished_progress(node), history.find_cycle(get_name(node))
        is_finalized = bool(cycle and cycle.stopped_because)
        # A record of version 2 has no runs_tasks, but its job names the task file.
        runs_tasks = progress.runs_tasks or (progress.stage is Stage.PATCHING and progress.job.startswith("tasks "))
        if runs_tasks and progress.boot_id == get_boot_id(node) and not is_finalized:
            reasons[get_name(node)] = (
                f"the tasks that began at {progress.at} were interrupted and may still be running on its host. "
                "Check the host, then run this command again"
            )
    return reasons


def wait_for_heartbeats(session: Session, nodes: Sequence[Obj]) -> dict[str, str]:
    """Wait until each of `nodes` has a current heartbeat or is NotReady. Return a reason for each that times out.

    A powered-off node stays Ready for about 50 s. If uncordoned then, it would not count against max_unavailable.
    """
    client, deadline = session.client, time.monotonic() + _HEARTBEAT_TIMEOUT_SECONDS
    started_at = client.get_cluster_time()

    def find_unconfirmed(candidates: Sequence[Obj]) -> list[Obj]:
        results = map_in_parallel(lambda node: _is_status_current(client, node, started_at), candidates)
        return [node for node, is_confirmed in zip(candidates, results, strict=True) if not is_confirmed]

    pending_nodes = list(filter(has_own_cordon, nodes))
    with session.event_log.override_status("checking heartbeats"):
        while (pending_nodes := find_unconfirmed(pending_nodes)) and time.monotonic() < deadline:
            session.event_log.report_wait_reason(
                f"a heartbeat of {format_truncated_list(map(get_name, pending_nodes))}, "
                "or for its status to become NotReady"
            )
            client.sleep(_POLL_SECONDS)
    reason = (
        f"its status is Ready, but it sent no heartbeat within {_HEARTBEAT_TIMEOUT_SECONDS}s. "
        "Start the node, then run this command again"
    )
    return dict.fromkeys(map(get_name, pending_nodes), reason)


def _is_status_current(client: Client, node: Obj, started_at: float) -> bool:
    """Return True if the Ready condition of `node` is reliable.

    After tasks or a reboot, a Ready node needs a heartbeat later than `started_at`.
    """
    name, progress = get_name(node), get_unfinished_progress(node)
    may_have_stopped = progress.stage in (Stage.PATCHING, Stage.PATCHED, Stage.REBOOTING)
    if may_have_stopped:
        try:
            lease = client.find(LEASES, name, heartbeats.NAMESPACE)
        except Forbidden:
            return True
        if lease is None or get_last_write_time(lease) >= started_at:
            return True
    elif not heartbeats.has_stale_heartbeat(client, name):
        return True
    latest_node = client.find(NODES, name)
    return latest_node is None or not is_ready(latest_node)
