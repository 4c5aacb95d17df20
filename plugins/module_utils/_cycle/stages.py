"""The stages of a node's maintenance, the allowed transitions, and the record that stores a node's stage."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from .._objects import Obj
from .._state.records import NodeRecord, decode_record, deserialize, serialize, store_as


class Stage(str, Enum):
    """The stage of a node's maintenance."""

    WAITING = "waiting"  # In service, and not begun. It has no record, or that of an earlier maintenance.
    DRAINING = "draining"  # Admitted. The drain is running, or has finished and the next stage has not begun.
    PATCHING = "patching"  # Cordoned and empty. The task file is running, or was interrupted.
    REBOOTING = "rebooting"  # The tasks have completed, and the node must report a new boot ID.
    PATCHED = "patched"  # The tasks have completed, and no reboot is required.
    RESTORED = "restored"  # Back in service. The workloads that it displaced, and the gates, are being waited for.
    DONE = "done"


STILL_TO_DRAIN = (Stage.WAITING, Stage.DRAINING, Stage.PATCHING)


class Guard(Enum):
    """What must have been checked for a transition. guards.py has the checks."""

    MAY_DRAIN = auto()
    MAY_WORK = auto()
    MAY_REBOOT = auto()
    NODE_READY = auto()
    WORKLOADS_RECOVERED = auto()


# None marks a rollback, or a transition that does not change the node's availability.
TRANSITIONS: dict[tuple[Stage, Stage], Guard | None] = {
    (Stage.WAITING, Stage.DRAINING): Guard.MAY_DRAIN,
    (Stage.DRAINING, Stage.DRAINING): Guard.MAY_DRAIN,  # A later run resumes it.
    (Stage.DRAINING, Stage.WAITING): None,  # The drain failed and was rolled back.
    (Stage.DRAINING, Stage.PATCHING): Guard.MAY_WORK,
    (Stage.PATCHING, Stage.DRAINING): Guard.MAY_DRAIN,  # A later run resumes it and repeats the tasks.
    (Stage.PATCHING, Stage.PATCHED): None,
    (Stage.PATCHING, Stage.REBOOTING): Guard.MAY_REBOOT,
    (Stage.REBOOTING, Stage.REBOOTING): Guard.MAY_REBOOT,  # A run ended before it sent the reboot command.
    (Stage.REBOOTING, Stage.DRAINING): None,  # The reboot did not happen, and cannot as things stand.
    (Stage.REBOOTING, Stage.RESTORED): Guard.NODE_READY,
    (Stage.PATCHED, Stage.RESTORED): Guard.NODE_READY,
    (Stage.RESTORED, Stage.DONE): Guard.WORKLOADS_RECOVERED,
}


@dataclass(frozen=True)
class Baseline:
    """What was healthy before a node's drain, and so has to be healthy again after it."""

    # Each with its identity and its number of Ready pods.
    workloads: list[Obj] = field(default_factory=list, metadata=store_as("workloads"))
    daemon_sets: list[str] = field(default_factory=list, metadata=store_as("daemon_sets"))  # UIDs.
    static_pods: list[str] = field(default_factory=list, metadata=store_as("static_pods"))  # Names.
    # Those whose every endpoint goes down with the node.
    emptied_services: list[str] = field(default_factory=list, metadata=store_as("emptied_services"))

    def merge(self, later: Baseline) -> Baseline:
        """Merge with the `later` baseline of a resumed node, so that what the first attempt broke must recover too."""
        by_ready_count = sorted([*self.workloads, *later.workloads], key=lambda workload: workload["ready"])
        return Baseline(
            list({workload["uid"]: workload for workload in by_ready_count}.values()),
            sorted({*self.daemon_sets, *later.daemon_sets}),
            sorted({*self.static_pods, *later.static_pods}),
            later.emptied_services,
        )


@dataclass(frozen=True)
class Progress:
    """A node's stage, with all that the next stage needs. It is stored in the Node's record."""

    stage: Stage = field(default=Stage.WAITING, metadata=store_as("stage"))
    # The playbook run that set it, a dot, and which of that playbook's cycles.
    run: str = field(default="", metadata=store_as("run"))
    job: str = field(default="", metadata=store_as("job"))  # What the cycle does to its nodes.
    by: str = field(default="", metadata=store_as("by"))
    at: str = field(default="", metadata=store_as("at"))  # On the API server's clock.
    boot_id: str = field(default="", metadata=store_as("boot_id"))  # Before the reboot.
    # The start of the ID of each that ran under that boot ID.
    containers: list[str] = field(default_factory=list, metadata=store_as("containers"))
    # Of the kernel and the kubelet, before.
    versions: dict[str, str] = field(default_factory=dict, metadata=store_as("versions"))
    # How many nodes were unavailable once it was admitted, itself included.
    tolerated: int = field(default=0, metadata=store_as("tolerated"))
    # In this stage, the user's tasks run on the node's host.
    runs_tasks: bool = field(default=False, metadata=store_as("runs_tasks"))
    lock_namespace: str = field(default="", metadata=store_as("lock_namespace"))  # Where that run's Lease is.
    # None in a record that was converted from format 1.
    baseline: Baseline | None = field(default=None, metadata=store_as("baseline"))

    @property
    def playbook_run(self) -> str:
        return self.run.partition(".")[0]

    @property
    def is_in_progress(self) -> bool:
        return self.stage not in (Stage.WAITING, Stage.DONE)

    def to_record(self) -> Obj | None:
        if self.stage is Stage.WAITING:
            return None
        return {key: value for key, value in serialize(self).items() if value} | {"stage": self.stage.value}


def get_progress(node: Obj) -> Progress | None:
    record = decode_record(NodeRecord, node)
    if record is None or not record.progress:
        return None
    try:
        stored = record.progress
        baseline = deserialize(Baseline, stored["baseline"]) if "baseline" in stored else None
        return deserialize(Progress, {**stored, "stage": Stage(stored["stage"]), "baseline": baseline})
    except (KeyError, TypeError, ValueError):
        return None


def get_unfinished_progress(node: Obj) -> Progress:
    """Return the progress of `node` if it is in progress, otherwise a Progress at the waiting stage."""
    progress = get_progress(node)
    return progress if progress and progress.is_in_progress else Progress()


def start_over(progress: Progress) -> Progress:
    """Return `progress` at the stage draining, without the Ready pod counts that an earlier cycle recorded."""
    baseline = progress.baseline and replace(progress.baseline, workloads=[])
    return replace(progress, stage=Stage.DRAINING, runs_tasks=False, baseline=baseline)


def advance_stage(progress: Progress, stage: Stage, passed: Guard | None = None, **changes: Any) -> Progress:
    """Return `progress` at `stage`. Raise unless TRANSITIONS allows it with the guard `passed`."""
    if TRANSITIONS.get((progress.stage, stage), "no transition") != passed:
        raise RuntimeError(f"A node may not go from {progress.stage.value} to {stage.value} after the guard {passed}.")
    if stage is Stage.DONE:
        progress = Progress()
    return replace(progress, stage=stage, **changes)
