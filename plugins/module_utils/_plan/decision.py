"""The planner's result for one pod: its verdict and its blockers."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING

from .._objects import Obj, get_name, get_namespace, get_uid

if TYPE_CHECKING:
    from .._cluster.groups import PodGroup
    from .._cluster.leaders import SwitchoverRule
    from .._cluster.workload import Workload
    from .policy import Consent

# The path of a field in an object, as a tuple of keys. A list item is identified by its name.
Path = tuple[str, ...]


class Verdict(str, Enum):
    """How a pod leaves its node, or why it does not."""

    RESTART = "restart"
    HANDOFF = "handoff"
    EVICT = "evict"
    WAIT = "wait"
    SKIP = "skip"
    DOWNTIME = "downtime"
    BLOCKED = "blocked"


class AwaitedEvent(Enum):
    """The event that the drain waits for instead of evicting a pod."""

    ROLLOUT = auto()  # A rollout of its Deployment that the drain did not start.
    COMPLETION = auto()  # The pod runs to completion.
    DELETION = auto()  # The pod is terminating, or its controller is about to delete it.


class Pacing(Enum):
    """How many of a workload's pods must stay Ready while the others are evicted."""

    NONE = auto()  # No minimum: the outage has consent, or the pod is not replaced.
    KEEP_ONE = auto()
    STEPWISE = auto()  # Replicas minus a Deployment's maxUnavailable, or minus one if that is 0.
    ROLLOUT = auto()  # Replicas minus a Deployment's maxUnavailable, which may require surge pods.
    GROUP = auto()  # `Decision.group_minimum`, which counts the pods of other workloads.


class StopOrder(IntEnum):
    """The order in which a node's pods are stopped, so that the worst disruptions are the shortest."""

    MOVABLE = 0
    LEADER_OR_PINNED = 1
    PINNED_WITH_OUTAGE = 2


@dataclass(frozen=True, slots=True)
class GroupMinimum:
    """How many pods of `group` must stay Ready, and how many of its Ready pods exceed that."""

    group: PodGroup
    min_ready: int
    spare_count: int


@dataclass(frozen=True, slots=True)
class Blocker:
    """A reason why a pod cannot be moved safely, with the fields that cause it and the ways to resolve it."""

    reason: str
    remediation: str = ""  # A command or -e argument to paste. It fixes the cause where possible.
    obj: Obj | None = None  # The blocking object.
    paths: tuple[Path, ...] = ()  # The fields of `obj` that cause the blocker.
    consents: tuple[Consent, ...] = ()  # Giving all of these overrides the blocker.
    needs_handoff_choice: bool = False  # The remediation sets strategy=handoff, which runs two copies at once.
    blame: str = ""

    def to_row(self) -> Obj:
        return {
            "reason": self.reason,
            "remedy": self.remediation,
            "consents": [consent.value for consent in self.consents],
            "blame": self.blame,
            "culprit": self.obj
            and {"kind": self.obj["kind"], "namespace": get_namespace(self.obj), "name": get_name(self.obj)},
            "paths": [list(path) for path in self.paths],
        }


@dataclass(frozen=True, slots=True)
class Decision:
    """A pod's verdict, its reasons, and the parameters that the drain needs to execute it."""

    pod: Obj
    workload: Workload
    node: str  # The draining node. A preempted pod runs on a different node.
    verdict: Verdict
    reason: str
    blockers: tuple[Blocker, ...] = ()
    refuses: bool = False  # True if this decision prevents the drain from starting.
    outage: bool = False  # The workload will be without a Ready pod or, for a StatefulSet, a Ready majority.
    leaves: bool = True  # False for a pod that the drain neither moves nor waits for.
    is_replaced: bool = True  # False for a pod that ends permanently, or runs to completion.
    stays_down: bool = False  # The pod has no replacement until its node is back.
    hosts_this_run: bool = False
    is_leader: bool = False
    fails_over: bool = False  # The pod is stopped while it is the leader. This implies `outage`.
    switchover: SwitchoverRule | None = None  # The rule whose tasks move the role before the pod is stopped.
    pacing: Pacing = Pacing.NONE
    group_minimum: GroupMinimum | None = None
    awaits: AwaitedEvent | None = None
    hold_seconds: int = 0  # For a restart: the minReadySeconds that keeps the old pod until the drain stops it.
    emptied_services: tuple[str, ...] = ()  # For a skipped pod: the Services with no endpoint during the reboot.
    consents_used: tuple[Consent, ...] = ()
    warnings: tuple[str, ...] = ()
    hpa: Obj | None = None

    @property
    def surges(self) -> bool:
        return self.verdict in (Verdict.RESTART, Verdict.HANDOFF)

    @property
    def moves(self) -> bool:
        """Whether the drain causes a replacement to start on another node."""
        return self.leaves and self.is_replaced and not (self.stays_down or self.awaits)

    @property
    def stop_order(self) -> StopOrder:
        if self.stays_down and self.outage:
            return StopOrder.PINNED_WITH_OUTAGE
        return StopOrder.LEADER_OR_PINNED if self.stays_down or self.is_leader else StopOrder.MOVABLE

    def to_row(self) -> Obj:
        blockers = [blocker.to_row() for blocker in self.blockers]
        first_with_object: Obj = next((blocker for blocker in blockers if blocker["culprit"]), {})
        remediations = dict.fromkeys(blocker.remediation for blocker in self.blockers if blocker.remediation)
        variables = " ".join(remediation for remediation in remediations if remediation.startswith("-e "))
        commands = [remediation for remediation in remediations if not remediation.startswith("-e ")]
        return {
            "node": self.node,
            "namespace": get_namespace(self.pod),
            "pod": get_name(self.pod),
            "uid": get_uid(self.pod),
            "workload": self.workload.full_name,
            "kind": self.workload.kind,
            "controller": self.workload.controller,
            "verdict": self.verdict.value,
            "refuses": self.refuses,
            "outage": self.outage,
            "reason": self.reason,
            "remedy": "\n".join(filter(None, (*commands, variables))),
            "warnings": self.warnings,
            "blame": first_with_object.get("blame", ""),
            "culprit": first_with_object.get("culprit"),
            "faults": blockers or (),
            "hpa": self.hpa,
        }
