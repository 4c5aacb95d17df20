"""The context that each step receives, with the methods that change a node's stage and status."""

from __future__ import annotations

import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...module_utils._clock import format_timestamp
from ...module_utils._cycle import stages
from ...module_utils._cycle.stages import Guard, Stage
from ...module_utils._errors import CancelledError, MaintenanceError
from ...module_utils._events.event_log import EventType
from ...module_utils._objects import Obj, get_name
from ...module_utils._state import node_patches
from ...module_utils._text import get_first_line, sanitize_line
from .run import NodeStatus

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from ...module_utils._drain.session import Session
    from ...module_utils._kube.client import Client
    from .options import CycleOptions
    from .play import Play
    from .run_context import RunContext


@dataclass
class StepContext:
    """One request of a task. Steps for different nodes run concurrently, each in its own thread."""

    shared: RunContext
    request: Obj
    play: Play

    def __post_init__(self) -> None:
        shared = self.shared
        self.run, self.params, self.context, self.event_log = (
            shared.run,
            shared.params,
            shared.context,
            shared.event_log,
        )

    @property
    def cycle(self) -> CycleOptions:
        return self.shared.cycle

    @property
    def session(self) -> Session:
        return self.shared.session

    @property
    def client(self) -> Client:
        return self.session.client

    @property
    def job(self) -> Obj:
        """The `node` that the request is about, and its `host`."""
        return dict(self.request["job"])

    @property
    def batch(self) -> list[str]:
        """The nodes of the request's batch that are still in progress."""
        return [node for node in self.request.get("batch") or () if node in self.run.cycle.window.in_progress]

    @property
    def affected_nodes(self) -> list[str]:
        return [self.job["node"]] if self.request.get("job") else self.batch

    @property
    def other_nodes(self) -> list[str]:
        """The nodes that other steps have in progress."""
        return [
            node for node in list(self.run.cycle.window.in_progress) if node not in (self.request.get("batch") or ())
        ]

    def get_locked_session(self, client: Client | None = None) -> Session:
        """Return the session, or raise LockLostError if the Lease, read now, is no longer held by this run."""
        self.session.lock.read(client or self.client)
        if not self.session.lock.is_held:
            raise self.session.lock.build_lost_error()
        return self.session

    def assign_nodes_to_hosts(self, nodes: Iterable[str]) -> dict[str, list[Obj]]:
        """Group `nodes` by the play host that runs their tasks. The first host gets those without a play host."""
        jobs: dict[str, list[Obj]] = {}
        group_hosts = set(self.play.serial_group)
        for node in nodes:
            host = self.run.hosts.get(node) if self.cycle.works_on_hosts else None
            play_host = host if host in group_hosts else self.play.requesting_hosts[0]
            jobs.setdefault(play_host, []).append({"node": node, "host": host})
        return jobs

    def advance_stage(
        self, node: Obj, stage: Stage, passed: Guard | None = None, marks: Obj | None = None, **changes: Any
    ) -> Obj:
        """Save `stage` and any `marks` on `node`, and emit a stage event."""
        now = format_timestamp(self.client.get_cluster_time())
        origin = {"run": self.run.id, "job": self.run.cycle.job, "by": self.context.holder, "at": now}
        changes["lock_namespace"] = self.session.options.lock_namespace
        changes["runs_tasks"] = stage is Stage.PATCHING and self.cycle.runs_tasks_while_drained
        progress = stages.advance_stage(stages.get_unfinished_progress(node), stage, passed, **origin, **changes)
        serviced = {"maintained_at": now} if stage is Stage.DONE else {}
        change = node_patches.set_state(progress=progress.to_record(), **serviced, **(marks or {}))
        (saved,) = node_patches.patch_nodes(self.client.with_timeout(self.cycle.reboot_timeout), [node], change)
        name = get_name(node)
        self.run.stages[name] = stage.value
        self.event_log.emit(EventType.STAGE, f"{name}: {stage.value}", node=name, stage=stage.value)
        return saved

    def end_node(self, node: str, status: NodeStatus, note: str = "") -> None:
        """Give `node` its final `status`, which frees its slot."""
        with self.shared.changed:
            self.run.set_node_status(node, status, self.context.mask_secrets(note))
            is_complete = status in (NodeStatus.DONE, NodeStatus.ALREADY_COMPLETED)
            self.run.cycle.window.remove_node(node, is_complete=is_complete)
            self.run.stages.pop(node, None)
            self.shared.changed.notify_all()

    def skip_node(self, node: str, status: NodeStatus, note: str) -> None:
        """End `node` with `status` without stopping the run."""
        self.end_node(node, status, note)
        is_routine = status in (NodeStatus.NOT_NEEDED, NodeStatus.BLOCKED, NodeStatus.ALREADY_COMPLETED)
        self.event_log.emit(EventType.SKIPPED, f"{node}: {status.value}, {note}", quiet=is_routine, node=node)

    @contextmanager
    def record_failures_for(self, *nodes: str) -> Iterator[None]:
        """Record a MaintenanceError for `nodes` and continue, so that the batch's other nodes are restored."""
        try:
            yield
        except MaintenanceError as error:
            self.record_failure(error, nodes)

    def record_failure(self, error: MaintenanceError, nodes: Sequence[str] = ()) -> None:
        """Stop the run with `error`, and end `nodes`."""
        if isinstance(error, CancelledError):
            raise error
        message, run = self.context.mask_secrets(str(error)), self.run
        is_refusal = bool(error.result.get("refused"))
        with self.shared.changed:
            if not run.failures:
                run.is_refused = is_refusal and not run.has_changed
            if message not in run.failures:
                run.failures.append(message)
            self.shared.changed.notify_all()
        status = NodeStatus.ROLLED_BACK if error.result.get("undone") else NodeStatus.FAILED
        for node in nodes:
            self.end_node(node, NodeStatus.BLOCKED if is_refusal else status, get_first_line(message))
        for name in nodes or [""]:
            self.event_log.emit(EventType.FAILED, message, quiet=True, node=name or None, refused=is_refusal or None)
        if self.shared.holds_lock and nodes:  # Print one line now; the report has the full message.
            first_line = sanitize_line(get_first_line(message))
            self.event_log.print_progress(f"{format_timestamp(time.time())[11:19]} {first_line}")

    def fail_abandoned_nodes(self, nodes: Iterable[str]) -> None:
        """Fail `nodes`, for which Ansible will run no further task."""
        for node in list(nodes):
            host = self.run.hosts.get(node)
            cause = f"{host} became unreachable" if host in self.run.play_hosts.lost else "the play ended for its host"
            self.record_failure(MaintenanceError(f"Maintenance of {node} did not finish: {cause}."), [node])
