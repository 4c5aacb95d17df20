"""The role's variables: the drain module's options, and those of the cycle."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import PurePath
from typing import TYPE_CHECKING

from ...module_utils._blame.urls import MASK, mask_urls
from ...module_utils._cycle.schedule import ZONE_LABEL, Order
from ...module_utils._errors import MaintenanceError
from ...module_utils._inputs import parse_duration, parse_timeout
from ...module_utils._modules.module import CONNECTION_SPEC
from ...module_utils._modules.options import DRAIN_OPTIONS, parse_drain_options
from .gates import GATE_OPTIONS, Gate, parse_gate
from .switchovers import SWITCHOVER_OPTIONS, parse_switchover_rule

if TYPE_CHECKING:
    from collections.abc import Callable

    from ...module_utils._drain.session import DrainOptions
    from ...module_utils._objects import Obj

PREFIX = "node_maintenance_"
_MAX_ID_LENGTH = 200


class TargetState(str, Enum):
    """The values of node_maintenance_state."""

    DRAINED = "drained"
    RESTORED = "restored"
    MAINTAINED = "maintained"
    STATUS = "status"


class RebootMode(str, Enum):
    """When a node is rebooted, and by whom."""

    NEVER = "never"
    ALWAYS = "always"
    IF_REQUIRED = "if_required"
    BY_TASKS = "by_tasks"


NODE_FILES = ("prepare_tasks", "before_drain_tasks", "tasks", "after_restore_tasks")
_CYCLE_WORK_OPTIONS: Obj = {
    **{name: {"type": "path"} for name in NODE_FILES},
    "reboot": {"type": "str", "choices": [mode.value for mode in RebootMode], "default": "never"},
}
_CYCLE_LIMIT_OPTIONS: Obj = {
    "gates": {"type": "list", "elements": "dict", "options": GATE_OPTIONS, "default": []},
    "max_duration": {"type": "raw"},
    "canary_count": {"type": "int"},
    "soak_time": {"type": "raw"},
}
ROLE_OPTIONS: Obj = {
    **DRAIN_OPTIONS,
    **_CYCLE_WORK_OPTIONS,
    **_CYCLE_LIMIT_OPTIONS,
    "state": {"type": "str", "choices": [state.value for state in TargetState]},
    "switchovers": {"type": "list", "elements": "dict", "options": SWITCHOVER_OPTIONS, "default": []},
    "on_failure_tasks": {"type": "path"},
    "kubeconfig_host": {"type": "raw"},
    "reboot_required_command": {"type": "str"},
    "reboot_timeout": {"type": "raw", "default": "15m"},
    "detach_timeout": {"type": "raw", "default": "5m"},
    "recovery_timeout": {"type": "raw", "default": "10m"},
    "on_max_duration": {"type": "str", "choices": ["fail", "pause"], "default": "fail"},
    "order": {"type": "str", "choices": [order.value for order in Order], "default": "workers_first"},
    "topology_key": {"type": "str", "default": ZONE_LABEL},
    "resume_within": {"type": "raw", "default": "12h"},
    "maintenance_id": {"type": "str", "aliases": ["id"]},
    "surge_ahead": {"type": "bool", "default": True},
    "rebalance": {"type": "bool", "default": True},
    "notify": {"type": "raw", "default": []},
    "report_dir": {"type": "path", "default": "maintenance-reports"},
}
_SECRET = {name for name, option in CONNECTION_SPEC.items() if option.get("no_log")} | {
    *("key_file", "proxy_headers", "notify", "bearer_token", "headers", "reboot_required_command")
}


@dataclass(frozen=True)
class CycleOptions:
    """The options of state maintained, checked and converted."""

    files: dict[str, str]  # By option, the task files that run for each node.
    reboot: RebootMode
    reboot_required_command: str | None
    reboot_timeout: float
    detach_timeout: float
    recovery_timeout: float
    gates: tuple[Gate, ...]
    max_duration: float
    order: Order
    topology_key: str
    canary_count: int
    soak_time: float
    resume_within: float
    maintenance_id: str
    presurge_enabled: bool
    rebalance_enabled: bool

    @property
    def works_on_hosts(self) -> bool:
        return bool(self.files) or self.reboot is not RebootMode.NEVER

    @property
    def runs_tasks_while_drained(self) -> bool:
        """Whether the user's tasks may run on a drained node: `tasks`, or handlers that an earlier file notified."""
        return any(option != "after_restore_tasks" for option in self.files)

    @property
    def takes_nodes_down(self) -> bool:
        """Whether anything is done to a drained node. A task file may reboot it without saying so."""
        return self.runs_tasks_while_drained or self.reboot is not RebootMode.NEVER

    @property
    def role_reboots(self) -> bool:
        return self.reboot in (RebootMode.ALWAYS, RebootMode.IF_REQUIRED)

    @property
    def default_reason(self) -> str:
        tasks = f"tasks {PurePath(self.files['tasks']).name}" if "tasks" in self.files else "no tasks"
        return f"{tasks}, reboot {self.reboot.value}"


def list_option_names(spec: Obj) -> list[str]:
    return [spelling for name, option in spec.items() for spelling in (name, *option.get("aliases", ()))]


def _list_set_options(params: Obj, options: Obj) -> list[str]:
    return [name for name, option in options.items() if params[name] not in (None, option.get("default"))]


def parse_state(params: Obj) -> TargetState:
    return TargetState(
        params["state"]
        or (TargetState.MAINTAINED if _list_set_options(params, _CYCLE_WORK_OPTIONS) else TargetState.DRAINED)
    )


def reject_ignored_options(params: Obj) -> None:
    """Raise if an option is set that the requested state would silently ignore."""
    state = parse_state(params)
    relevant = {
        TargetState.DRAINED: {**_CYCLE_WORK_OPTIONS, **_CYCLE_LIMIT_OPTIONS},
        TargetState.RESTORED: _CYCLE_WORK_OPTIONS,
    }
    if ignored := [PREFIX + name for name in _list_set_options(params, relevant.get(state, {}))]:
        raise MaintenanceError(
            f"State {state.value} would ignore {', '.join(ignored)}. Either set {PREFIX}state=maintained, "
            f"or add: {' '.join(f'-e {name}=' for name in ignored)}"
        )
    if (
        state is TargetState.MAINTAINED
        and params["reboot_required_command"]
        and params["reboot"] != RebootMode.IF_REQUIRED
    ):
        raise MaintenanceError(f"{PREFIX}reboot_required_command would be ignored. Set {PREFIX}reboot=if_required.")


def parse_cycle_options(params: Obj) -> CycleOptions:
    if params["pod_selector"]:
        raise MaintenanceError(
            "pod_selector would leave pods on a node that is patched or rebooted. In a cycle, use skip_pods."
        )
    if params["reboot"] == RebootMode.BY_TASKS and not params["tasks"]:
        raise MaintenanceError(f"reboot by_tasks needs the task file that reboots the node: set {PREFIX}tasks.")
    max_duration, canary_count = params["max_duration"], params["canary_count"]
    soak_time = parse_duration("soak_time", params["soak_time"] or 0)
    if canary_count is not None and canary_count < 0:
        raise MaintenanceError(f"canary_count must be 0 or more, not {canary_count}.")
    return CycleOptions(
        files={name: params[name] for name in NODE_FILES if params[name]},
        reboot=RebootMode(params["reboot"]),
        reboot_required_command=params["reboot_required_command"],
        reboot_timeout=parse_timeout("reboot_timeout", params["reboot_timeout"]),
        detach_timeout=parse_timeout("detach_timeout", params["detach_timeout"]),
        recovery_timeout=parse_timeout("recovery_timeout", params["recovery_timeout"]),
        gates=tuple(map(parse_gate, params["gates"])),
        max_duration=float("inf") if max_duration is None else parse_timeout("max_duration", max_duration),
        order=Order(params["order"]),
        topology_key=params["topology_key"],
        canary_count=int(soak_time > 0) if canary_count is None else canary_count,
        soak_time=soak_time,
        resume_within=parse_duration("resume_within", params["resume_within"]),
        maintenance_id=_parse_maintenance_id(params["maintenance_id"]),
        presurge_enabled=params["surge_ahead"],
        rebalance_enabled=params["rebalance"],
    )


def _parse_maintenance_id(value: str | None) -> str:
    if value and not (len(value) <= _MAX_ID_LENGTH and value.isprintable()):
        raise MaintenanceError(
            f"maintenance_id is stored on each Node, so it must be one line of up to {_MAX_ID_LENGTH} characters."
        )
    return value or ""


def parse_role_drain_options(params: Obj) -> DrainOptions:
    options = parse_drain_options(params)
    rules = tuple(map(parse_switchover_rule, params["switchovers"]))
    options = replace(options, policy=replace(options.policy, switchovers=rules))
    if parse_state(params) is not TargetState.MAINTAINED:
        return options
    policy = replace(options.policy, in_cycle=True, may_reboot=params["reboot"] != RebootMode.NEVER)
    default_reason = parse_cycle_options(params).default_reason
    return replace(options, policy=policy, reason=options.reason or default_reason)


def mask_variables(value: object, name: str, mask_secrets: Callable[[str], str]) -> object:
    """Return a validated option's value for the report. Only after validation is every secret under a known key."""
    if name in _SECRET:
        return MASK
    if isinstance(value, dict):
        return {key: mask_variables(item, key, mask_secrets) for key, item in value.items() if item not in (None, [])}
    if isinstance(value, list):
        return [mask_variables(item, "", mask_secrets) for item in value]
    if isinstance(value, str):
        return mask_secrets(mask_urls(value) if name in ("host", "prometheus") else value)
    return value


def describe_invalid_structure(name: str, value: object) -> str:
    """Return the error for an invalid option that has suboptions. Ansible's own would quote parts of a secret."""
    option = {**CONNECTION_SPEC, **ROLE_OPTIONS}[name]
    entries = (entry for entry in (value if isinstance(value, list) else [value]) if isinstance(entry, dict))
    unknown_keys = {key for entry in entries for key in entry} - option["options"].keys()
    printable_keys = sorted(key for key in unknown_keys if re.fullmatch(r"[a-z_]{1,20}", key))
    return (
        f"{PREFIX}{name} must be {'a list of dicts' if option['type'] == 'list' else 'a dict'} "
        f"with valid values for the keys {', '.join(option['options'])}."
        + (f" Unknown keys: {', '.join(printable_keys)}." if printable_keys else "")
    )
