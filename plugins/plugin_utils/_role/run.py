"""What the coordinator knows about one invocation of the role. Each node's stage is also stored on the cluster."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from ...module_utils._clock import format_current_time, parse_timestamp
from ...module_utils._cycle.window import Window

if TYPE_CHECKING:
    from collections import Counter

    from ...module_utils._cluster.workload import Workload
    from ...module_utils._objects import Obj
    from .reboot_deregistration import RebootDeregistration
    from .task_files import TaskFile


class NodeStatus(str, Enum):
    """A node's status in the report."""

    NOT_STARTED = "not started"
    PLANNED = "planned"  # In check mode.
    NOT_NEEDED = "not needed"
    DELETED = "gone"  # Deleted from the cluster before its drain.
    BLOCKED = "blocked"
    DEFERRED = "put off"  # The playbook itself runs on this node.
    ROLLED_BACK = "undone"  # The drain failed, and the node is in service again.
    FAILED = "failed"
    DRAINED = "drained"
    RESTORED = "restored"
    LEFT_CORDONED = "left cordoned"
    DONE = "done"
    ALREADY_COMPLETED = "done earlier"


COMPLETED_STATUSES = (NodeStatus.DONE, NodeStatus.ALREADY_COMPLETED, NodeStatus.NOT_NEEDED, NodeStatus.DELETED)


@dataclass
class PlayHosts:
    """How far the hosts of the play have come in the role."""

    all: list[str] = field(default_factory=list)  # At the start. Ansible counts those of add_host too.
    begun: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)  # They have reached the report, or their play has ended.
    lost: set[str] = field(default_factory=set)  # They have failed or become unreachable.
    window_play_key: str = ""  # The host_pinned play in which they maintain their nodes.


@dataclass
class CycleState:
    """The scheduling state of state=maintained."""

    job: str = ""  # The identity of what the cycle does to its nodes.
    accepts_v1_job: bool = False
    window: Window = field(default_factory=Window)
    slides: bool = False
    nodes: dict[str, Obj] = field(default_factory=dict)  # All Nodes, as of the latest admission.
    nodes_to_prepare: dict[str, bool] = field(default_factory=dict)  # Each with whether it is resumed.
    hooked_nodes: set[str] = field(default_factory=set)  # Those for which before_drain_tasks has run.
    host_boot_ids: dict[str, str] = field(default_factory=dict)  # This and the next two are by node.
    start_times: dict[str, float] = field(default_factory=dict)
    durations: dict[str, float] = field(default_factory=dict)
    soft_taint_users: Counter[str] = field(default_factory=Counter)  # By node, how many drains need its soft taint.
    soft_taint_responses: dict[str, Obj] = field(default_factory=dict)  # Each Node after its latest soft taint patch.
    is_planned: bool = False
    has_deferred_plan: bool = False  # The nodes that have not begun are planned once the resumed ones are done.
    has_soaked: bool = False
    has_load_balancer: bool = False
    has_waited_for_presurge: bool = False  # A batch started before its presurge had finished.
    deregistrations: dict[str, RebootDeregistration] = field(default_factory=dict)  # By node.
    initial_pod_counts: dict[Workload, Counter[str]] = field(default_factory=dict)  # Of Deployments, by node.
    consented_workloads: set[Workload] = field(default_factory=set)  # A plan has accepted their outage.
    consented_services: set[str] = field(default_factory=set)


@dataclass
class Run:
    """One invocation of the role, with the data of its report. With `serial`, it spans all serial groups of a play."""

    key: str  # The play and what it asks for.
    id: str
    state: str
    started: str = field(default_factory=format_current_time)
    is_playbook: bool = False  # The shipped playbook spreads the role over several plays.
    variables: Obj = field(default_factory=dict)  # Masked.
    files: dict[str, TaskFile] = field(default_factory=dict)  # By option, once all input is valid.
    server: str = ""
    context_name: str = ""
    targets: list[str] = field(default_factory=list)
    hosts: dict[str, str] = field(default_factory=dict)  # This and the next three are by node.
    statuses: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    stages: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # Any of them stops the cycle.
    refusals: list[str] = field(default_factory=list)  # Of the nodes that were skipped.
    plans: list[Obj] = field(default_factory=list)
    reported_warnings: dict[str, list[str]] = field(default_factory=dict)  # Of the plans so far, by workload.
    outcome: str = ""  # This and the next two are set by finalize_run.
    message: str = ""
    still_cordoned: list[str] = field(default_factory=list)
    status: Obj = field(default_factory=dict)  # The result of state=status.
    is_reported: bool = False
    is_refused: bool = False
    is_out_of_time: bool = False
    has_changed: bool = False
    play_hosts: PlayHosts = field(default_factory=PlayHosts)
    cycle: CycleState = field(default_factory=CycleState)

    def set_node_status(self, node: str, status: NodeStatus, note: str = "") -> None:
        self.statuses[node], self.notes[node] = status.value, note

    def list_nodes_with_status(self, *statuses: NodeStatus) -> list[str]:
        return [node for node in self.targets if self.statuses.get(node, NodeStatus.NOT_STARTED) in statuses]

    def may_start_node(self, max_duration: float) -> bool:
        """Return True unless the run has stopped. It stops once `max_duration` has passed."""
        self.is_out_of_time = time.time() - parse_timestamp(self.started) >= max_duration
        return not self.is_stopped

    @property
    def pending(self) -> list[str]:
        """The nodes that are in progress or have not started."""
        return self.list_nodes_with_status(NodeStatus.NOT_STARTED)

    @property
    def completed_nodes(self) -> list[str]:
        """The nodes that this cycle has maintained, in the order of their completion."""
        completed = (NodeStatus.DONE, NodeStatus.ALREADY_COMPLETED)
        return [node for node, status in list(self.statuses.items()) if status in completed]

    @property
    def unfinished(self) -> list[str]:
        return self.list_nodes_with_status(
            NodeStatus.NOT_STARTED, NodeStatus.BLOCKED, NodeStatus.DEFERRED, NodeStatus.ROLLED_BACK, NodeStatus.FAILED
        )

    @property
    def is_stopped(self) -> bool:
        """True if no further node may start."""
        return bool(self.failures or self.is_out_of_time or self.outcome)
