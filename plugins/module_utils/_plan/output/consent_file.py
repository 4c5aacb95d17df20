"""Renders consent.yml: the minimal consents that would allow a refused plan."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from ..._text import sanitize_line
from ..policy import Consent, Policy
from ..rules.blockers import DO_NOT_DISRUPT_WARNING
from .plan_text import group_blockers_by_workload

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..decision import Decision

_HEADER = """\
# Each entry accepts the loss that its comment names. Delete those that you do not accept,
# and run the same command again with: -e @consent.yml"""
_LOSS_DESCRIPTIONS = {
    Consent.EMPTYDIR: "The content of these volumes is deleted.",
    Consent.HOSTPATH: "These pods start elsewhere without the data that they wrote on the node.",
    Consent.FORCE: "These pods are deleted, and no controller recreates them.",
    Consent.DOWNTIME: "These workloads are interrupted.",
    Consent.BYPASS_PDB: "These pods are deleted regardless of their PDBs. This needs the RBAC verb delete on pods.",
}


def _format_comment(text: str) -> str:
    """Format `text` as a YAML comment. YAML rejects unprintable characters even in a comment."""
    return "# " + "".join(char if char.isprintable() else "?" for char in sanitize_line(text))


def render_consent_file(decisions: Sequence[Decision], policy: Policy) -> str:
    """Return the text of consent.yml. It repeats the consents in `policy`, because its variables replace them."""
    blockers = [
        (workload, blocker) for workload, group in group_blockers_by_workload(decisions).items() for blocker in group
    ]
    lines = ["---", _HEADER if blockers else "# No workload needs further consent."]
    if blockers_without_consent := [(workload, blocker) for workload, blocker in blockers if not blocker.consents]:
        lines += ["", "# No consent covers these, so the run is refused until they are fixed:"]
        lines += [
            _format_comment(
                f"- {workload.full_name}: {blocker.reason}" + (blocker.remediation and f". Fix: {blocker.remediation}")
            )
            for workload, blocker in blockers_without_consent
        ]
    if overridden := [decision for decision in decisions if DO_NOT_DISRUPT_WARNING in decision.warnings]:
        lines += ["", "# The consents that are already set also have these effects:"]
        lines += dict.fromkeys(
            _format_comment(f"- {decision.workload.full_name}: {DO_NOT_DISRUPT_WARNING}") for decision in overridden
        )
    body = []
    for consent, description in _LOSS_DESCRIPTIONS.items():
        reasons: dict[str, list[str]] = {}
        for workload, blocker in blockers:
            if consent in blocker.consents:
                reasons.setdefault(workload.pattern, []).append(blocker.reason)
        entries = {**{pattern: ["already set"] for pattern in policy.consents.get(consent, ())}, **reasons}
        if reasons:
            body += ["", f"# {description}", f"node_maintenance_{consent.value}:"]
            body += [
                f"  - {json.dumps(pattern)}  {_format_comment('; '.join(entry_reasons))}"
                for pattern, entry_reasons in entries.items()
            ]
    return "\n".join([*lines, *(body or ["{}"])]) + "\n"
