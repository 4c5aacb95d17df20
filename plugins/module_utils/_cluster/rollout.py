"""Interprets a Deployment's strategy, minReadySeconds and rollout status."""

from __future__ import annotations

from .._objects import Obj, get_condition, get_labels, get_nested
from .._state.records import HOLD, RestartRecord, decode_record

_DEFAULT_PROGRESS_DEADLINE_SECONDS = 600
HOLD_MARGIN_SECONDS = 15  # Covers one readiness reset by the kubelet, and slow API server responses.


def resolve_int_or_percent(value: int | str, total: int, *, round_up: bool) -> int:
    """Return `value` if it is an integer, else that percentage of `total`, rounded as Kubernetes rounds it."""
    if isinstance(value, int):
        return value
    hundredths = int(value.rstrip("%")) * total
    return -(-hundredths // 100) if round_up else hundredths // 100


def _get_rolling_update_value(deployment: Obj, key: str, *, round_up: bool) -> int:
    value = get_nested(deployment, "spec", "strategy", "rollingUpdate", key, default="25%")
    return resolve_int_or_percent(value, deployment["spec"]["replicas"], round_up=round_up)


def find_no_surge_field(deployment: Obj) -> tuple[str, ...]:
    """Return the path of the field that forbids surge pods in `deployment`, or () if none does."""
    if get_nested(deployment, "spec", "strategy", "type") == "Recreate":
        return ("spec", "strategy", "type")
    if _get_rolling_update_value(deployment, "maxSurge", round_up=True) == 0:
        return ("spec", "strategy", "rollingUpdate", "maxSurge")
    return ()


def get_max_surge(deployment: Obj) -> int:
    return 0 if find_no_surge_field(deployment) else _get_rolling_update_value(deployment, "maxSurge", round_up=True)


def get_max_unavailable(deployment: Obj) -> int:
    """Return how many pods a rollout of `deployment` may make unavailable at once."""
    if get_nested(deployment, "spec", "strategy", "type") == "Recreate":
        return int(deployment["spec"]["replicas"])
    return _get_rolling_update_value(deployment, "maxUnavailable", round_up=False)


def has_hold(deployment: Obj) -> bool:
    """Return True if the minReadySeconds of `deployment` is a hold, which a restart sets to keep the old pod."""
    seconds = get_nested(deployment, "spec", "minReadySeconds")
    if not seconds or HOLD in get_labels(deployment):
        return get_labels(deployment).get(HOLD) == str(seconds)
    record = decode_record(RestartRecord, deployment)
    return record is not None and record.hold_seconds == seconds


def get_min_ready_seconds(controller: Obj | None) -> int:
    """Return the original minReadySeconds of `controller`, ignoring a hold."""
    if not (controller and has_hold(controller)):
        return int(get_nested(controller, "spec", "minReadySeconds", default=0))
    record = decode_record(RestartRecord, controller)
    return (record and record.min_ready_seconds) or 0


def get_max_hold_seconds(deployment: Obj) -> int:
    """Return the highest minReadySeconds that the API accepts: it must be below progressDeadlineSeconds."""
    return (
        int(get_nested(deployment, "spec", "progressDeadlineSeconds", default=_DEFAULT_PROGRESS_DEADLINE_SECONDS)) - 1
    )


def may_stop_old_pod_first(deployment: Obj) -> bool:
    return bool(find_no_surge_field(deployment)) or get_max_unavailable(deployment) > 0


def is_paused(deployment: Obj) -> bool:
    return bool(get_nested(deployment, "spec", "paused"))


def is_rolling(deployment: Obj) -> bool:
    """Return True if `deployment` has pods of an older template, or its latest generation is not yet observed."""
    status = deployment.get("status", {})
    is_unobserved = status.get("observedGeneration", 0) < deployment["metadata"]["generation"]
    return not is_paused(deployment) and (is_unobserved or status.get("updatedReplicas", 0) < status.get("replicas", 0))


def has_exceeded_progress_deadline(deployment: Obj) -> bool:
    return get_condition(deployment, "Progressing").get("reason") == "ProgressDeadlineExceeded"
