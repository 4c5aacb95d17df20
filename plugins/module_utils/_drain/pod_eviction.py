"""The state of one pod that is being removed from a node."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from .._objects import Obj, get_uid
from .._plan.decision import StopOrder

if TYPE_CHECKING:
    from .requests import Request


class Phase(Enum):
    """The phases of an eviction, in order. A pod returns to QUEUED if its eviction becomes unsafe or is refused."""

    AWAITED = auto()  # The drain waits for the pod to exit, or for its controller to delete it.
    HELD = auto()  # The pod waits for the cordon, or for its replacement.
    QUEUED = auto()  # The eviction proceeds as soon as no WaitReason applies.
    CHECKING = auto()  # The check request, usually a dry-run eviction, is in flight.
    APPROVED = auto()  # The pod counts as unavailable. It is deregistered for deregistration_delay.
    STOP_REQUESTED = auto()  # The eviction or deletion request has been sent.
    TERMINATING = auto()
    DELETED = auto()


STOPPING = frozenset((Phase.STOP_REQUESTED, Phase.TERMINATING, Phase.DELETED))
IN_PROGRESS_PHASES = STOPPING | {Phase.CHECKING, Phase.APPROVED}


class WaitReason(Enum):
    """Why a pod is not being stopped yet."""

    ORDER = auto()  # Pods that must stop before it are still on its node.
    LOAD_BALANCER = auto()
    LAST_READY = auto()
    CAPACITY = auto()
    QUORUM = auto()  # Its StatefulSet would lose its majority, or would not recreate it.
    PDB = auto()
    REFUSED = auto()  # By a webhook, or by an error of the API server.


@dataclass(eq=False)
class PodEviction:
    """The eviction of one pod, identified by UID: a recreated pod with the same name is a different pod."""

    pod: Obj
    phase: Phase
    deregistration_seconds: float = 0
    awaits_load_balancer: bool = False
    stop_order: StopOrder = StopOrder.MOVABLE
    request: Request | None = None  # The request in flight.
    wait_reason: WaitReason | None = None
    wait_message: str = ""
    refusal_count: int = 0  # Consecutive refusals.
    not_before: float = 0  # The earliest time of the next request, on the clock of DrainState.now.

    @property
    def uid(self) -> str:
        return get_uid(self.pod)
