"""Predicts whether evicting a Job's pods fails the Job."""

from __future__ import annotations

from ..._objects import Obj, get_nested

_SIGNAL_EXIT_CODES = (143, 137)  # The exit codes after SIGTERM and SIGKILL.


def find_job_failing_field(job: Obj, pod_count: int, *, by_eviction_api: bool) -> tuple[str, ...]:
    """Return the path of the field that fails `job` if `pod_count` of its pods are stopped, or () if none does.

    The first matching podFailurePolicy rule applies. A pod gets the DisruptionTarget condition only if
    `by_eviction_api` is True.
    """
    for rule in get_nested(job, "spec", "podFailurePolicy", "rules", default=[]):
        matches = [_matches_rule(rule, exit_code, by_eviction_api) for exit_code in _SIGNAL_EXIT_CODES]
        if any(matches) and rule["action"] in ("FailJob", "FailIndex"):
            return ("spec", "podFailurePolicy")
        if all(matches) and rule["action"] == "Ignore":
            return ()
        if all(matches):
            break
    if get_nested(job, "spec", "backoffLimitPerIndex") == 0:
        return ("spec", "backoffLimitPerIndex")
    remaining_retries = get_nested(job, "spec", "backoffLimit", default=6) - get_nested(
        job, "status", "failed", default=0
    )
    return ("spec", "backoffLimit") if pod_count > remaining_retries else ()


def _matches_rule(rule: Obj, exit_code: int, is_disrupted: bool) -> bool:
    if exit_codes := rule.get("onExitCodes"):
        return bool((exit_code in exit_codes["values"]) == (exit_codes["operator"] == "In"))
    conditions = (
        (condition["type"], condition.get("status", "True")) for condition in rule.get("onPodConditions") or ()
    )
    return is_disrupted and ("DisruptionTarget", "True") in conditions
