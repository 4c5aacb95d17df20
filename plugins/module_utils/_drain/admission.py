"""Decides which nodes may be drained. Used by the drain module, at the start of a cycle, and before each batch."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .._cluster.trim import trim_object
from .._cluster.workload import Workload
from .._errors import PreconditionError
from .._events.event_log import EventType
from .._kube import resources as kinds
from .._plan.output import plan_text
from .._plan.output.consent_file import render_consent_file
from .._read import controllers
from .._read.field_managers import add_blame
from .._read.live_snapshot import LiveSnapshot
from .._state.records import MOVING_LABEL, has_incomplete_drain
from .._text import format_truncated_list

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from .._objects import Obj
    from .._plan.decision import Decision
    from .loop import Scope
    from .session import Session

_MAX_PRINTED_WARNINGS = 6


@dataclass
class Admission:
    """A plan, with its nodes divided into admitted and blocked."""

    live: LiveSnapshot
    planned: list[Decision]  # For all requested nodes, with the field managers of blocking objects.
    batches: list[list[str]]  # The admitted nodes.
    decisions: list[Decision]  # For the admitted nodes only.
    blocked: dict[str, list[Decision]] = field(default_factory=dict)  # The blocking decisions, by node name.
    refusal: str = ""  # The blocking decisions, formatted for an error message.

    @property
    def nodes(self) -> list[str]:
        return [node for batch in self.batches for node in batch]

    def is_deferred(self, node: str) -> bool:
        """Return True if the blocked `node` hosts this run's own pod, and so is skipped without failing the run."""
        return any(decision.hosts_this_run for decision in self.blocked[node])


def plan_batches(
    session: Session,
    all_nodes: Mapping[str, Obj],
    batches: Sequence[Sequence[str]],
    scope: Scope | None = None,
    *,
    follows: bool = False,
    also_returning: Collection[str] = (),
) -> Admission:
    """Plan the drain of `batches`, and exclude the blocked nodes. A drain of the plan needs a `scope`.

    With `follows`, the snapshot is read so that watches can start from it.
    `also_returning` names nodes that we have cordoned and that return to service before the first batch.
    """
    node_names = [node for batch in batches for node in batch]
    is_resuming = any(has_incomplete_drain(all_nodes[name]) for name in node_names)
    moving_deployments = (
        session.client.list(kinds.DEPLOYMENTS, labels=MOVING_LABEL, transform=trim_object).items if is_resuming else []
    )
    if scope:
        live = scope.live
        scope.track(map(Workload.from_object, moving_deployments))
    else:
        live = LiveSnapshot(session.client, session.options.policy)
        live.nodes, live.tracked = node_names, set(map(Workload.from_object, moving_deployments))
    if follows:
        live.load()
    else:
        live.read(all_nodes)
    returning_nodes = {*also_returning, *(node_names if len(batches) > 1 else ())}
    decisions = add_blame(session.client, live.plan(batches, returning_nodes))
    admission = Admission(live, decisions, [list(batch) for batch in batches], decisions)
    blocked: dict[str, list[Decision]] = defaultdict(list)
    while blocking_decisions := [decision for decision in admission.decisions if decision.refuses]:
        for decision in blocking_decisions:
            blocked[decision.node].append(decision)
        admission.batches = [
            admitted for batch in admission.batches if (admitted := [node for node in batch if node not in blocked])
        ]
        admission.decisions = live.plan(admission.batches, returning_nodes - blocked.keys())
    admission.blocked = dict(blocked)
    admission.refusal = plan_text.format_refusal(
        [decision for node_decisions in blocked.values() for decision in node_decisions], session.options.policy
    )
    return admission


def select_new_warnings(decisions: Sequence[Decision], reported: dict[str, list[str]]) -> list[str]:
    """Return the warnings of `decisions` that `reported` does not list for their workload, and add them to it."""
    unreported = []
    for decision in (decision for decision in decisions if decision.warnings):
        known_warnings = reported.setdefault(decision.workload.full_name, [])
        if new_warnings := tuple(text for text in decision.warnings if text not in known_warnings):
            known_warnings.extend(new_warnings)
            unreported.append(replace(decision, warnings=new_warnings))
    return plan_text.collect_warnings(unreported)


def report_plan(
    session: Session,
    admission: Admission,
    reported_warnings: dict[str, list[str]] | None = None,
    *,
    is_first: bool = True,
) -> None:
    """Emit the plan of `admission` and its warnings, omitting those in `reported_warnings`."""
    event_log, decisions, snapshot = session.event_log, admission.planned, admission.live.snapshot
    node_names = [*admission.nodes, *admission.blocked]
    if decisions or is_first:
        subject = format_truncated_list(node_names, 5) or "no nodes"
        event_log.emit(EventType.PLANNED, f"planned {subject}: {plan_text.format_headline(decisions)}")
    warnings = select_new_warnings(decisions, {} if reported_warnings is None else reported_warnings)
    for index, warning in enumerate(warnings):
        event_log.warn(warning, quiet=index >= _MAX_PRINTED_WARNINGS)
    if len(warnings) > _MAX_PRINTED_WARNINGS:
        event_log.print_progress(f"... and {len(warnings) - _MAX_PRINTED_WARNINGS} more warnings in the plan")
    if session.context.check_mode:
        for text in filter(
            None, (plan_text.format_overview(decisions), plan_text.format_expected_disruptions(decisions))
        ):
            event_log.print_progress(text)
    if record_plan := session.context.record_plan:
        consents_used = {
            (consent.value, decision.workload.full_name)
            for decision in admission.decisions
            for consent in decision.consents_used
        }
        has_consent_file = admission.blocked or session.context.check_mode
        blocking_decisions = (decision for node_decisions in admission.blocked.values() for decision in node_decisions)
        record_plan(
            {
                "rows": [decision.to_row() for decision in decisions],
                "objects": snapshot.list_all() if is_first or admission.blocked else [],
                "consents_used": sorted(consents_used),
                "consent_file": render_consent_file([*blocking_decisions, *admission.decisions], session.options.policy)
                if has_consent_file
                else "",
            },
        )


def require_admission(session: Session, admission: Admission) -> None:
    """Raise PreconditionError if a blocked node may not be skipped, or if a required controller is stalled."""
    blocked = [node for node in admission.blocked if not admission.is_deferred(node)]
    if blocked and not session.options.skips_blocked:
        raise PreconditionError(
            f"{format_truncated_list(blocked)} cannot be drained safely, "
            f"so no pod there was evicted:\n{admission.refusal}"
        )
    if any(decision.leaves for decision in admission.decisions):
        session.event_log.status = "checking the cluster's controllers"
        health = controllers.check_controllers(session.client, admission.live.snapshot, admission.decisions)
        if stalled := health["stalled"]:
            raise PreconditionError(
                "The drain needs a controller that is stalled, so it did not begin:\n- " + "\n- ".join(stalled)
            )
