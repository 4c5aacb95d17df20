"""Decides which earlier progress a run resumes.

Each Node stores its own stage. The Lease lists the unfinished cycles; "done" counts only within one of them.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .._clock import parse_timestamp
from .._objects import Obj
from .._state.records import LeaseRecord, LeaseRecordV1, decode_record, deserialize, serialize, store_as
from .stages import Progress, Stage, get_progress

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

_MAX_RUNS = 50
_MAX_CAUSE_LENGTH = 500
_V1_RUN = "v1"
_V1_UNNAMED = "unnamed"  # Format 1 counted the nodes that had not begun, but did not name them.
_V1_STAGES = {"drained": Stage.PATCHING, "patched": Stage.PATCHED, "rebooting": Stage.REBOOTING, "done": Stage.DONE}


def hash_node_name(node: str) -> str:
    """Return an 8-character hash of `node`, so that thousands of names fit into one annotation."""
    return f"{zlib.crc32(node.encode()):08x}"


@dataclass(frozen=True)
class Cycle:
    """A cycle that has nodes left to do."""

    started: str = field(metadata=store_as("started"))
    # All that have worked on it. The cycles of one playbook's plays are one cycle.
    playbook_runs: list[str] = field(metadata=store_as("playbook_runs"))
    latest_run: str = field(metadata=store_as("latest_run"))
    # The hashed names of the nodes that were left when the latest run began, or ended.
    pending: list[str] = field(metadata=store_as("pending"))
    stopped_because: str = field(default="", metadata=store_as("stopped_because"))

    def has_finished(self, node: str, progress: Progress | None, pending: Collection[str]) -> bool:
        """Return True if this cycle completed `node`. `pending` holds the hashed names of its remaining nodes."""
        if progress is None or progress.stage is not Stage.DONE or progress.playbook_run not in self.playbook_runs:
            return False
        return progress.run == self.latest_run or hash_node_name(node) not in pending


@dataclass(frozen=True)
class History:
    """The unfinished cycles, and the progress of every node that has any."""

    cycles: list[Cycle]
    progress: dict[str, Progress]
    nodes: list[str]
    converted: dict[str, Progress] = field(default_factory=dict)  # From a Lease in format 1, and not yet on the nodes.

    @property
    def record(self) -> LeaseRecord:
        return LeaseRecord([serialize(cycle) for cycle in self.cycles])

    def find_cycle(self, node: str) -> Cycle | None:
        progress = self.progress.get(node)
        return next((cycle for cycle in self.cycles if progress and progress.playbook_run in cycle.playbook_runs), None)

    def list_pending_nodes(self, cycle: Cycle) -> list[str]:
        """Return the existing nodes that `cycle` has not completed."""
        pending = set(cycle.pending)
        named = (node for node in self.nodes if hash_node_name(node) in pending)
        return [node for node in named if not cycle.has_finished(node, self.progress.get(node), pending)]


def load_history(lease: Obj | None, nodes: Mapping[str, Obj]) -> History:
    progress = {name: node_progress for name, node in nodes.items() if (node_progress := get_progress(node))}
    if old := lease and decode_record(LeaseRecordV1, lease):
        converted = {
            name: Progress(
                _V1_STAGES[stage],
                _V1_RUN,
                format_v1_job(old.fingerprint),
                at=old.started,
                boot_id=old.boot_ids.get(name, ""),
            )
            for name, stage in old.stages.items()
            if name in nodes and name not in progress and stage in _V1_STAGES
        }
        pending = [hash_node_name(name) for name, stage in old.stages.items() if stage != "done"]
        cycle = Cycle(old.started, [_V1_RUN], _V1_RUN, [*pending, _V1_UNNAMED])
        return History([cycle], {**progress, **converted}, list(nodes), converted)
    record = lease and decode_record(LeaseRecord, lease)
    try:
        cycles = [deserialize(Cycle, entry) for entry in record.cycles] if record else []
    except TypeError:
        cycles = []
    return History(cycles, progress, list(nodes))


def compute_v1_fingerprint(nodes: Iterable[str], reboot: str, task_file: bytes) -> str:
    """Return the fingerprint that identified a cycle in record format 1."""
    return hashlib.sha256(json.dumps([sorted(nodes), reboot]).encode() + task_file).hexdigest()[:32]


def format_v1_job(fingerprint: str) -> str:
    return f"fingerprint {fingerprint}"


@dataclass(frozen=True)
class ResumePlan:
    """What earlier runs did on a run's targets."""

    done: list[str]
    continued: list[str]  # In progress, and resumed at their stage.
    starting_over: dict[str, list[str]]  # By reason, the nodes whose progress does not count.
    cycles: list[Cycle]  # Those that the run continues.


def plan_resume(
    history: History, targets: Iterable[str], jobs: Collection[str], now: float, within: float
) -> ResumePlan:
    """Resume the progress made for one of `jobs` in an unfinished cycle that started under `within` seconds ago."""
    plan = ResumePlan([], [], defaultdict(list), [])
    pending = {cycle.latest_run: set(cycle.pending) for cycle in history.cycles}
    for node in (node for node in targets if node in history.progress):
        progress, cycle = history.progress[node], history.find_cycle(node)
        if cycle is None:
            if progress.is_in_progress:
                plan.starting_over["the Lease no longer lists that run"].append(node)
        elif now - parse_timestamp(cycle.started) >= within:
            plan.starting_over[f"that run began at {cycle.started}, longer ago than resume_within"].append(node)
        elif progress.job not in jobs:
            plan.starting_over[f"that run had another job ({progress.job})"].append(node)
        elif progress.is_in_progress or cycle.has_finished(node, progress, pending[cycle.latest_run]):
            (plan.continued if progress.is_in_progress else plan.done).append(node)
            plan.cycles.extend([] if cycle in plan.cycles else [cycle])
    return plan


def register_run(history: History, resumption: ResumePlan, to_do: Collection[str], run: str, started: str) -> History:
    """Return `history` with one cycle for `run`, merging the nodes in `to_do` and the cycles that it resumes."""
    playbook_run = run.partition(".")[0]
    joined = [c for c in history.cycles if c in resumption.cycles or playbook_run in c.playbook_runs]
    runs = list(dict.fromkeys([*(earlier for cycle in joined for earlier in cycle.playbook_runs), playbook_run]))
    pending = {*to_do, *(node for cycle in joined for node in history.list_pending_nodes(cycle))}
    ours = Cycle(
        min([started, *(c.started for c in joined)]), runs[-_MAX_RUNS:], run, sorted(map(hash_node_name, pending))
    )
    taken = set(map(hash_node_name, to_do))
    others = [
        replace(c, pending=[name for name in c.pending if name not in taken]) for c in history.cycles if c not in joined
    ]
    return replace(history, cycles=[*(cycle for cycle in others if cycle.pending), ours])


def record_run_end(history: History, run: str, settled: Collection[str], cause: str) -> History:
    """Return `history` after `run` has ended, with the `settled` nodes no longer pending."""

    def update_cycle(cycle: Cycle) -> Cycle:
        remaining = (node for node in history.list_pending_nodes(cycle) if node not in settled)
        return replace(cycle, pending=sorted(map(hash_node_name, remaining)), stopped_because=cause[:_MAX_CAUSE_LENGTH])

    return _prune_cycles(
        replace(history, cycles=[update_cycle(c) if c.latest_run == run else c for c in history.cycles])
    )


def remove_nodes(history: History, nodes: Collection[str]) -> History:
    """Return `history` without the progress of the restored `nodes`."""
    progress = {node: entry for node, entry in history.progress.items() if node not in nodes}
    return _prune_cycles(
        replace(history, progress=progress, converted={n: p for n, p in history.converted.items() if n in progress})
    )


def _prune_cycles(history: History) -> History:
    """Remove the cycles that have no pending node or no progress to resume."""
    runs = {progress.playbook_run for progress in history.progress.values()}
    return replace(history, cycles=[c for c in history.cycles if c.pending and not runs.isdisjoint(c.playbook_runs)])
