"""Rolls back the incomplete changes of a run, using only the records stored on the cluster."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from .._cluster.snapshot import get_owner_ref
from .._cluster.trim import trim_object
from .._cluster.workload import Workload, find_workload
from .._errors import MaintenanceError
from .._events.event_log import EventType
from .._kube.client import map_in_parallel
from .._kube.resources import DEPLOYMENTS, PODS, REPLICA_SETS
from .._objects import (
    Obj,
    get_annotations,
    get_labels,
    get_name,
    get_namespace,
    get_nested,
    get_node_name,
    get_uid,
    is_deleting,
)
from .._plan.remediations import format_restore_command
from .._read.live_snapshot import WATCHED_RESOURCES, LiveSnapshot
from .._read.nodes import read_nodes
from .._state import node_patches
from .._state.records import DRAIN_TAINT, MOVING_LABEL, RECORD_ANNOTATION, get_active_restart, has_incomplete_drain
from .loop import MoveGroup
from .methods.restart_patches import build_cleanup_patch, build_gate_patch
from .methods.rollback_moves import HandoffRollback, RestartRollback, Rollback

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from .._kube.client import Client
    from .session import Session
    from .state import DrainState

ROLLBACK_TIMEOUT_SECONDS = 30


def format_rollback_error(error: MaintenanceError, nodes: Sequence[str]) -> str:
    return f"The rollback could not be finished: {error}\nFinish it with: {format_restore_command(nodes)}"


class IncompleteChanges:
    """The nodes, detached pods, Deployments and ReplicaSets that an unfinished drain has changed."""

    def __init__(
        self,
        client: Client,
        *,
        only: Collection[str] = (),
        excluded_nodes: Collection[str] = (),
        include_stale_records: bool = False,
    ) -> None:
        """Read the changes for the nodes in `only`, or if it is empty, for all nodes except `excluded_nodes`."""

        def is_selected(node: str) -> bool:
            return node in only if only else node not in excluded_nodes

        self._client = client
        self.nodes = [
            node for name, node in read_nodes(client).items() if has_incomplete_drain(node) and is_selected(name)
        ]
        detached_pods = client.list(PODS, labels=MOVING_LABEL, transform=trim_object).items
        self.pods = [pod for pod in detached_pods if not is_deleting(pod) and is_selected(get_node_name(pod))]
        self._gated_replica_sets = client.list(REPLICA_SETS, labels=MOVING_LABEL).items
        # `kubectl rollout undo` restores a stale record without MOVING_LABEL, so the label selector misses it.
        deployments = client.list(
            DEPLOYMENTS, labels=None if include_stale_records else MOVING_LABEL, metadata_only=True
        ).items
        recorded_deployments = (
            deployment
            for deployment in deployments
            if RECORD_ANNOTATION in get_annotations(deployment) or MOVING_LABEL in get_labels(deployment)
        )
        selected_deployments = [
            deployment
            for deployment in recorded_deployments
            if not (record := get_active_restart(deployment)) or is_selected(record.node)
        ]
        self.deployments = [
            trim_object(deployment)
            for deployment in map_in_parallel(client.refresh, selected_deployments)
            if deployment
        ]

    def __bool__(self) -> bool:
        return bool(self.nodes or self.pods or self.deployments or self._gated_replica_sets)

    def roll_back(self, session: Session) -> None:
        tainted_names = {
            get_name(node)
            for node in self.nodes
            if get_nested(node_patches.get_node_state(node).taint, "key") == DRAIN_TAINT["key"]
        }
        records = filter(None, map(get_active_restart, self.deployments))
        node_names = sorted({*tainted_names, *map(get_node_name, self.pods), *(record.node for record in records)})
        with session.event_log.override_status("rolling back the drain"):
            for replica_set in self._gated_replica_sets:
                self._client.update(replica_set, partial(build_gate_patch, is_gated=False))
            if node_names or self.deployments:
                self._roll_back_surges(session, node_names)
            patched_nodes = node_patches.patch_nodes(
                self._client.with_timeout(ROLLBACK_TIMEOUT_SECONDS),
                self.nodes,
                node_patches.roll_back_drain,
                must_exist=False,
            )
        nodes_before = {get_name(node): node for node in self.nodes}
        for node in patched_nodes:
            name = get_name(node)
            session.event_log.emit(
                EventType.ROLLED_BACK, node_patches.format_rollback(nodes_before[name], node), node=name
            )

    def _roll_back_surges(self, session: Session, node_names: list[str]) -> None:
        with session.open_scope(node_names, map(Workload.from_object, self.deployments)) as scope:
            live, options = scope.live, session.options
            live.load(self._client)
            scope.track(find_workload(live.snapshot, pod) for pod in self.pods)
            live.start_watches(*WATCHED_RESOURCES)
            with closing(MoveGroup(scope, options.policy, options.limits, ())) as group:
                group.reconciler.adopt_deregistered_pods(live.snapshot.list_all("Pod"))
                group.reconciler.add_rollbacks(self._build_rollbacks(session, group.state))
                _run_rollbacks(group, live)

    def _build_rollbacks(self, session: Session, drain: DrainState) -> list[Rollback]:
        rollbacks: list[Rollback] = []
        finished_deployments: list[Obj] = []
        for deployment in self.deployments:
            record = get_active_restart(deployment)
            old_pod = record and drain.snapshot.get("Pod", get_namespace(deployment), record.pod)
            if record and old_pod and get_uid(old_pod) == record.pod_uid:
                rollbacks.append(RestartRollback(drain, Workload.from_object(deployment), old_pod, record))
            else:
                finished_deployments.append(deployment)
        map_in_parallel(
            lambda deployment: session.client.with_timeout(ROLLBACK_TIMEOUT_SECONDS).update(
                deployment, build_cleanup_patch
            ),
            finished_deployments,
        )
        for deployment in finished_deployments:
            workload, record = Workload.from_object(deployment), get_active_restart(deployment)
            if record:
                message = f"{workload.full_name} had already moved"
                session.event_log.emit(EventType.SURGE_READY, message, workload, node=record.node, method="restart")
            else:
                session.event_log.emit(EventType.ROLLED_BACK, f"{workload.full_name}: removed a stale restart record")
        pods_by_owner: dict[str, list[Obj]] = defaultdict(list)
        for pod in self.pods:
            pods_by_owner[get_nested(get_owner_ref(pod), "uid", default=get_uid(pod))].append(pod)
        return rollbacks + [
            HandoffRollback(drain, find_workload(drain.snapshot, pods[0]), pods) for pods in pods_by_owner.values()
        ]


def _run_rollbacks(group: MoveGroup, live: LiveSnapshot) -> None:
    """Run `group` until all rollbacks finish. After a timeout, leave the remaining surge pods to their controllers."""
    timeout = 2 * ROLLBACK_TIMEOUT_SECONDS + group.state.policy.deregistration_delay
    deadline = time.monotonic() + timeout
    group.run_once(wait_seconds=0)
    while not (all(move.is_done for move in group.reconciler) and group.sender.is_idle):
        if group.state.now > deadline + ROLLBACK_TIMEOUT_SECONDS:
            raise MaintenanceError(
                live.api_error or f"The API server did not accept the writes within {ROLLBACK_TIMEOUT_SECONDS}s."
            )
        for move in group.reconciler if group.state.now > deadline else ():
            if move.has_pods_serving:
                group.state.event_log.warn(
                    f"the new pod of {move.workload.full_name} could not be deregistered and evicted within "
                    f"{timeout:g}s. The rollback leaves it to its controller, so requests may fail."
                )
            move.pod_evictions = []
        group.run_once()
