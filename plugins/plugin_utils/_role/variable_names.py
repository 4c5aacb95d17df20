"""Refuses mistyped variable names. Ansible ignores them, and the one that was meant may have prevented a drain."""

from __future__ import annotations

import re
from difflib import SequenceMatcher, get_close_matches
from typing import TYPE_CHECKING

from ...module_utils._errors import MaintenanceError
from ...module_utils._modules.module import CONNECTION_SPEC
from ...module_utils._plan.policy import Consent
from .options import PREFIX, ROLE_OPTIONS, list_option_names

if TYPE_CHECKING:
    from collections.abc import Collection

_OPTIONS = list_option_names({**CONNECTION_SPEC, **ROLE_OPTIONS})
# Variables that the role sets for task files and later plays, or reads from hosts.
_NOT_OPTIONS = ("node", "needed", "result", "failure", "stages")
_CHECK_MODE_NAMES = ("check", "check_mode", "dry_run", "dryrun", "plan", "noop")
_MIN_OPTION_SIMILARITY = 0.7
_MIN_PREFIX_SIMILARITY = {"node": 0.75, "maintenance": 0.8}  # By word: not "pod", not "maintainer".


def reject_unknown_variables(variables: Collection[str]) -> None:
    """Raise MaintenanceError for an unknown name with PREFIX, or an option name with a mistyped prefix."""
    if "_raw_params" in variables:  # Where Ansible puts the words of an -e that belong to no variable.
        raise MaintenanceError(
            "Ansible ignored part of an -e argument, because a space ends a value there. "
            f"Write lists without spaces, like -e {PREFIX}nodes=node-1,node-2, or give them as JSON."
        )
    for variable in map(str, variables):
        if variable.startswith(PREFIX):
            suffix = variable.removeprefix(PREFIX)
            is_unknown = suffix not in _OPTIONS and suffix not in _NOT_OPTIONS
        else:
            suffix = _strip_mistyped_prefix(variable)
            is_unknown = bool(suffix and _find_nearest_name(suffix))
        if is_unknown:
            raise MaintenanceError(
                f"There is no variable {variable}.{_suggest_correction(suffix)} "
                f"If it is your own, give it a name that does not resemble {PREFIX}*."
            )


def _strip_mistyped_prefix(variable: str) -> str:
    """Return the normalized rest of a name that begins with something like PREFIX, or else an empty string."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", variable).lower()
    words = re.sub(r"^(nodes?)(?=m)", r"\1_", snake_case).split("_", 2)
    is_similar = len(words) == 3 and all(
        SequenceMatcher(None, word, expected).ratio() >= minimum
        for word, (expected, minimum) in zip(words, _MIN_PREFIX_SIMILARITY.items(), strict=False)
    )
    return words[2] if is_similar else ""


def _find_nearest_name(suffix: str) -> str:
    return "".join(get_close_matches(suffix.lower(), [*_OPTIONS, *_CHECK_MODE_NAMES], 1, _MIN_OPTION_SIMILARITY))


def _suggest_correction(suffix: str) -> str:
    """Return a hint with the name closest to `suffix`. Never suggest a consent, which permits a loss."""
    nearest = _find_nearest_name(suffix)
    if not nearest or nearest in [consent.value for consent in Consent]:
        return ""
    if nearest in _CHECK_MODE_NAMES:
        return " To see the plan and change nothing, run ansible-playbook with --check."
    return f" Did you mean {PREFIX}{nearest}?"
