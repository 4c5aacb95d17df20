"""Formats a plan as text, grouped by workload and cause, with each remediation listed once."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from ..._objects import get_full_name
from ..._text import format_count, format_table, format_truncated_list, sanitize_line
from .. import remediations
from ..decision import Blocker, Decision, Verdict
from ..policy import Consent, Policy, Strategy

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from ..._cluster.workload import Workload

_MAX_ROWS = 300
_MAX_OVERVIEW_ROWS = 15
_MAX_REFUSALS = 200
_MAX_WORKLOADS_WITH_BLAME = 5
_DISRUPTIONS = ("outage", "failover", "switchover")
_CONSENT_EFFECTS = {
    Consent.EMPTYDIR: "to delete that data",
    Consent.HOSTPATH: "to leave that data on the node",
    Consent.FORCE: "to delete those pods permanently",
    Consent.DOWNTIME: "to accept the outage",
    Consent.BYPASS_PDB: "to bypass those PDBs in this run",
}


def count_verdicts(decisions: Sequence[Decision]) -> dict[str, int]:
    counts = Counter(decision.verdict for decision in decisions)
    return {verdict.value: counts[verdict] for verdict in Verdict}


def format_headline(decisions: Sequence[Decision]) -> str:
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in count_verdicts(decisions).items() if count)
    return f"{format_count(len(decisions), 'pod')}: {verdicts}" if decisions else "no pods"


def _format_verdict(decision: Decision) -> str:
    return decision.verdict.value + (
        " (allowed)" if decision.verdict is Verdict.DOWNTIME and not decision.refuses else ""
    )


def format_plan_table(decisions: Sequence[Decision]) -> str:
    """Format a table with one row per pod in `decisions`, refusals first."""
    shown_decisions = sorted(decisions, key=lambda decision: not decision.refuses)[:_MAX_ROWS]
    rows = [
        (
            decision.node,
            get_full_name(decision.pod),
            decision.workload.kind,
            _format_verdict(decision),
            "; ".join((decision.reason, *decision.warnings)),
        )
        for decision in shown_decisions
    ]
    footer = f"\n... and {len(decisions) - len(shown_decisions)} more" if len(decisions) > len(shown_decisions) else ""
    return format_table(("NODE", "POD", "CONTROLLER", "VERDICT", "REASON"), rows) + footer


def format_overview(decisions: Sequence[Decision]) -> str:
    """Format the accepted decisions: one row per workload or, if there are many, one line per verdict."""
    groups: dict[tuple[Workload, str, str], list[Decision]] = defaultdict(list)
    for decision in decisions:
        if not decision.refuses:
            groups[decision.workload, _format_verdict(decision), decision.reason].append(decision)
    if len(groups) <= _MAX_OVERVIEW_ROWS:
        rows = [
            (
                format_truncated_list(dict.fromkeys(decision.node for decision in group), 3),
                workload.full_name,
                workload.kind,
                len(group),
                verdict,
                reason,
            )
            for (workload, verdict, reason), group in groups.items()
        ]
        return format_table(("NODE", "WORKLOAD", "KIND", "PODS", "VERDICT", "REASON"), rows) if rows else ""
    by_verdict: dict[str, dict[str, None]] = defaultdict(dict)
    for workload, verdict, _reason in groups:
        by_verdict[verdict][workload.full_name] = None
    return "\n".join(
        sanitize_line(f"{verdict}: {format_truncated_list(names, 4)}") for verdict, names in by_verdict.items()
    )


def format_expected_disruptions(decisions: Sequence[Decision]) -> str:
    """List the outages, failovers and switchovers of the accepted `decisions`, with the worst first."""
    nodes_by_disruption: dict[tuple[tuple[str, str], Workload], dict[str, None]] = defaultdict(dict)
    for decision in decisions:
        if not decision.refuses and (decision.outage or decision.is_leader):
            nodes_by_disruption[_describe_disruption(decision), decision.workload][decision.node] = None
    rows = [
        (disruption, workload.full_name, format_truncated_list(nodes, 3), detail)
        for ((disruption, detail), workload), nodes in nodes_by_disruption.items()
    ]
    if not rows:
        return "" if any(decision.refuses for decision in decisions) else "expected: no outage and no failover"
    rows.sort(key=lambda row: _DISRUPTIONS.index(row[0]))
    counts = Counter(row[0] for row in rows)
    table = format_table(("DISRUPTION", "WORKLOAD", "NODE", "DETAIL"), rows[:_MAX_ROWS])
    return f"expected: {', '.join(format_count(count, name) for name, count in counts.items())}\n{table}"


def _describe_disruption(decision: Decision) -> tuple[str, str]:
    if decision.fails_over:
        return "failover", "its leader is evicted, and writes that are not yet replicated can be lost"
    if decision.outage:
        lasts_until_restore = decision.stays_down or decision.emptied_services or decision.workload.kind == "Service"
        if lasts_until_restore:
            return "outage", "until the node is back"
        return "outage", "until its replacement is Ready" if decision.is_replaced else "its pod is not replaced"
    return "switchover", "by its rule in switchovers" if decision.switchover else "by its operator"


def collect_warnings(decisions: Iterable[Decision]) -> list[str]:
    """Return each distinct warning in `decisions`, prefixed with the workloads that it applies to."""
    workloads_by_warning: dict[str, dict[str, None]] = defaultdict(dict)
    for decision in decisions:
        for text in decision.warnings:
            workloads_by_warning[text][decision.workload.full_name] = None
    return [f"{format_truncated_list(names, 3)}: {text}" for text, names in workloads_by_warning.items()]


def group_blockers_by_workload(decisions: Iterable[Decision]) -> dict[Workload, list[Blocker]]:
    """Return the distinct blockers of each workload that stops the drain."""
    by_workload: dict[Workload, dict[str, Blocker]] = defaultdict(dict)
    for decision in decisions:
        for blocker in decision.blockers if decision.refuses else ():
            by_workload[decision.workload].setdefault(blocker.reason, blocker)
    return {workload: list(blockers.values()) for workload, blockers in by_workload.items()}


def format_refusal(decisions: Sequence[Decision], policy: Policy) -> str:
    """Format each workload that blocks the drain, followed by the variables that would allow it."""
    blockers = group_blockers_by_workload(decisions)
    refusals: dict[Workload, list[Decision]] = defaultdict(list)
    for decision in (decision for decision in decisions if decision.refuses):
        refusals[decision.workload].append(decision)
    sorted_workloads = sorted(
        blockers,
        key=lambda workload: sorted({consent for blocker in blockers[workload] for consent in blocker.consents}),
    )
    shown_workloads, is_brief = sorted_workloads[:_MAX_REFUSALS], len(blockers) > _MAX_WORKLOADS_WITH_BLAME
    lines = [
        line
        for workload in shown_workloads
        for line in _format_refusal_entry(refusals[workload], blockers[workload], policy, is_brief=is_brief)
    ]
    if len(blockers) > len(shown_workloads):
        lines.append(f"... and {len(blockers) - len(shown_workloads)} more")
    if handoff_workloads := [
        workload for workload in shown_workloads if any(blocker.needs_handoff_choice for blocker in blockers[workload])
    ]:
        lines.append(
            f"fix, if two copies may run at once: "
            f"{remediations.format_strategy_variable(policy, Strategy.HANDOFF, *handoff_workloads)}"
        )
    for consent, effect in _CONSENT_EFFECTS.items():
        if consent_workloads := [
            workload
            for workload in shown_workloads
            if any(consent in blocker.consents for blocker in blockers[workload])
        ]:
            lines.append(f"{effect}: {remediations.format_consent_variable(policy, consent, *consent_workloads)}")
    return "\n".join(lines)


def _format_refusal_entry(
    decisions: list[Decision], blockers: list[Blocker], policy: Policy, *, is_brief: bool
) -> list[str]:
    workload, nodes = (
        decisions[0].workload,
        format_truncated_list(dict.fromkeys(decision.node for decision in decisions), 3),
    )
    verdict = (
        Verdict.BLOCKED if any(decision.verdict is Verdict.BLOCKED for decision in decisions) else Verdict.DOWNTIME
    )
    reasons = "; ".join(blocker.reason for blocker in blockers)
    details = [
        f"blame: {blocker.obj['kind']} {get_full_name(blocker.obj)}: {blocker.blame}"
        for blocker in blockers
        if blocker.obj and blocker.blame and not is_brief
    ]
    # format_refusal lists these once for all workloads.
    consent_variables = {remediations.format_consent_variable(policy, consent, workload) for consent in Consent}
    details += [
        f"fix: {blocker.remediation}"
        for blocker in blockers
        if blocker.remediation and not blocker.needs_handoff_choice and blocker.remediation not in consent_variables
    ]
    heading = sanitize_line(f"- {workload.full_name} ({workload.kind} on {nodes}), {verdict.value}: {reasons}")
    return [heading, *(f"  {sanitize_line(line)}" for line in dict.fromkeys(details))]
