"""Validates and converts the options that several modules share."""

from __future__ import annotations

import math
import os
import socket

from .._drain.session import DrainOptions
from .._drain.state import Limits
from .._errors import MaintenanceError
from .._inputs import parse_duration, parse_names, parse_node_count, parse_timeout, parse_workload_patterns
from .._objects import Obj
from .._plan.policy import STRATEGIES, Consent, Policy, Strategy
from .._selectors import parse_selector

NO_NODE_MESSAGE = (
    "No node is named. Set nodes or selector (in the playbook, node_maintenance_nodes or node_maintenance_selector)."
)
TARGET_OPTIONS: Obj = {"nodes": {"type": "raw"}, "selector": {"type": "str"}}
LOCK_OPTIONS: Obj = {"lock_namespace": {"type": "str", "default": "kube-system"}}
PLAN_OPTIONS: Obj = {
    **TARGET_OPTIONS,
    **{consent.value: {"type": "raw", "default": False} for consent in Consent},
    "strategy": {"type": "str", "choices": ["auto", "restart", "handoff"], "default": "auto"},
    "workload_strategies": {"type": "raw"},
    "enabled_annotation": {"type": "str"},
    "exclude_namespaces": {"type": "list", "elements": "str", "default": []},
    "pod_selector": {"type": "str"},
    "skip_pods": {"type": "raw", "default": []},
    "wait_for_pods": {"type": "raw", "default": []},
    "skip_wait_for_delete_timeout": {"type": "raw", "default": 0},
    "wait_for_jobs": {"type": "bool", "default": False},
    "cluster_autoscaler": {"type": "bool"},
    "max_unavailable": {"type": "raw", "default": 1},
    "keep_capacity": {"type": "bool", "default": True},
    "deregistration_delay": {"type": "raw", "default": "5s"},
    "load_balancer_delay": {"type": "raw", "default": "30s"},
    "settle_time": {"type": "raw", "default": "10s"},
}
DRAIN_OPTIONS: Obj = {
    **PLAN_OPTIONS,
    **LOCK_OPTIONS,
    "state": {"type": "str", "choices": ["drained", "restored"], "default": "drained"},
    "max_concurrent_surges": {"type": "int", "default": 20},
    "rollout_timeout": {"type": "raw", "default": "5m"},
    "drain_timeout": {"type": "raw", "default": "10m"},
    "on_timeout": {"type": "str", "choices": ["abort", "proceed"], "default": "abort"},
    "on_blocked": {"type": "str", "choices": ["fail", "skip"], "default": "fail"},
    "grace_period": {"type": "raw"},
    "log_file": {"type": "path"},
    "reason": {"type": "str"},
}


def _strip_or_none(value: str | None) -> str | None:
    return (value or "").strip() or None


def is_empty_list(value: object) -> bool:
    """Return whether `value` is an explicit empty list, including the string "[]" that `-e name=[]` produces."""
    return value == [] or (isinstance(value, str) and "".join(value.split()) == "[]")


def parse_targets(params: Obj) -> tuple[tuple[str, ...], str | None]:
    """Return the node names and the selector. Both are empty only if `nodes` is an explicit empty list."""
    is_explicitly_empty = is_empty_list(params["nodes"])
    nodes, selector = () if is_explicitly_empty else parse_names(params["nodes"]), _strip_or_none(params["selector"])
    if not (nodes or selector or is_explicitly_empty):
        raise MaintenanceError(NO_NODE_MESSAGE)
    return nodes, selector


def _parse_strategies(value: object) -> dict[str, Strategy]:
    pairs = value.items() if isinstance(value, dict) else [item.partition("=")[::2] for item in parse_names(value)]
    strategies = {}
    for pattern, name in pairs:
        if "/" not in str(pattern) or str(name).strip().lower() not in STRATEGIES:
            raise MaintenanceError(
                f"workload_strategies: cannot read {pattern}={name}. "
                "Map a namespace/name pattern to auto, restart, handoff or evict, like shop/web=handoff."
            )
        for item in parse_workload_patterns("workload_strategies", pattern):
            strategies[item] = Strategy(name.strip().lower())
    return strategies


def _parse_selectors(option: str, value: object) -> tuple[Obj, ...]:
    """Parse one selector per list item or line of `value`. A comma within a selector means "and"."""
    items = value if isinstance(value, list) else [] if is_empty_list(value) else [value or ""]
    if not all(isinstance(item, str) for item in items):
        raise MaintenanceError(f"{option} must be a list of label selectors written as text, like [app=runner].")
    lines = (line.strip("\ufeff \t") for item in items for line in str(item).splitlines())
    return tuple(parse_selector(option, line) for line in lines if line)


def _parse_delay(option: str, params: Obj) -> float:
    return parse_duration(option, PLAN_OPTIONS[option]["default"] if params[option] is None else params[option])


def parse_policy(params: Obj) -> Policy:
    grace_period = params.get("grace_period")
    # As in kubectl, -1 selects the pod's terminationGracePeriodSeconds.
    uses_pod_grace_period = grace_period is None or str(grace_period).strip() == "-1"
    pod_selector = _strip_or_none(params["pod_selector"])
    return Policy(
        strategy=Strategy(params["strategy"]),
        workload_strategies=_parse_strategies(params["workload_strategies"]),
        consents={
            consent: patterns
            for consent in Consent
            if (patterns := parse_workload_patterns(consent.value, params[consent.value]))
        },
        enabled_annotation=_strip_or_none(params["enabled_annotation"]),
        exclude_namespaces=parse_names(params["exclude_namespaces"]),
        pod_selector=parse_selector("pod_selector", pod_selector) if pod_selector else None,
        skip_pods=_parse_selectors("skip_pods", params["skip_pods"]),
        wait_for_pods=_parse_selectors("wait_for_pods", params["wait_for_pods"]),
        skip_wait_for_delete_timeout=parse_duration(
            "skip_wait_for_delete_timeout", params["skip_wait_for_delete_timeout"] or 0
        ),
        wait_for_jobs=params["wait_for_jobs"],
        cluster_autoscaler=params["cluster_autoscaler"],
        keep_capacity=params["keep_capacity"],
        deregistration_delay=_parse_delay("deregistration_delay", params),
        load_balancer_delay=_parse_delay("load_balancer_delay", params),
        settle_time=_parse_delay("settle_time", params),
        grace_period=None if uses_pod_grace_period else math.ceil(parse_duration("grace_period", grace_period)),
        own_pod=socket.gethostname() if "KUBERNETES_SERVICE_HOST" in os.environ else None,
        awx_job=os.environ.get("JOB_ID") if "AWX_PRIVATE_DATA_DIR" in os.environ or "AWX_HOST" in os.environ else None,
    )


def parse_drain_options(params: Obj) -> DrainOptions:
    if params["max_concurrent_surges"] < 1:
        raise MaintenanceError(f"max_concurrent_surges must be 1 or more, not {params['max_concurrent_surges']}.")
    parse_node_count("max_unavailable", params["max_unavailable"], 1)
    return DrainOptions(
        policy=parse_policy(params),
        limits=Limits(
            max_concurrent_surges=params["max_concurrent_surges"],
            rollout_timeout=parse_timeout("rollout_timeout", params["rollout_timeout"]),
            drain_timeout=parse_timeout("drain_timeout", params["drain_timeout"]),
            proceeds_on_timeout=params["on_timeout"] == "proceed",
        ),
        max_unavailable=params["max_unavailable"],
        skips_blocked=params["on_blocked"] == "skip",
        lock_namespace=params["lock_namespace"].strip(),
        log_file=params["log_file"],
        reason=_strip_or_none(params["reason"]) or "",
    )
