"""The input of the report. docs/reports.md describes the rows of each list."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._objects import Obj


@dataclass(frozen=True)
class RunRecord:
    """The data of one run.

    `before`, `after` and `blamed` may contain sensitive values: the report uses the first two only for the graph, and
    masks `blamed`.
    """

    outcome: str  # drained, restored, maintained, planned, paused, refused or failed
    message: str
    state: str
    server: str
    check_mode: bool
    started: str
    ended: str
    ran_by: str = ""
    context: str = ""
    variables: Obj = field(default_factory=dict)  # The caller masks these.
    consents_used: list[Obj] = field(default_factory=list)
    still_cordoned: list[str] = field(default_factory=list)
    restore_command: str = ""
    consent_file: str = ""
    services: list[Obj] = field(default_factory=list)
    nodes: list[Obj] = field(default_factory=list)
    plan: list[Obj] = field(default_factory=list)
    events: list[Obj] = field(default_factory=list)
    workloads: list[Obj] = field(default_factory=list)
    before: list[Obj] = field(default_factory=list)
    after: list[Obj] = field(default_factory=list)
    blamed: list[Obj] = field(default_factory=list)
