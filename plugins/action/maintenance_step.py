"""Sends one step of the role to the playbook's coordinator, and starts that process if it does not exist yet."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..module_utils._errors import MaintenanceError
from ..module_utils._modules.module import Module
from ..plugin_utils._action import InProcessAction, to_builtin_types
from ..plugin_utils._role.ansible_bridge import AnsibleBridge
from ..plugin_utils._role.coordinator import process
from ..plugin_utils._role.coordinator.protocol import send_request
from ..plugin_utils._role.options import PREFIX, ROLE_OPTIONS, describe_invalid_structure, list_option_names

if TYPE_CHECKING:
    from ..module_utils._context import Context
    from ..module_utils._objects import Obj

# These options still apply when others are invalid, so that the error is reported and notified.
_REPORT_OPTIONS = ("report_dir", "log_file", "notify")


class ActionModule(InProcessAction):
    def run(self, tmp: None = None, task_vars: Obj | None = None) -> Obj:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        self._bridge = AnsibleBridge(self, self._variables)
        self._request = {**to_builtin_types(self._task.args), "play": self._bridge.describe_play()}
        if self._request["step"] == "read_kubeconfig":  # It precedes `begin`.
            return self.perform(Module({}, self._send_first_step), {})
        if self._request["step"] != "begin":
            return self.perform(Module({}, self._send_step), {})
        module = Module(ROLE_OPTIONS, self._begin_run)
        return self.perform(module, self._read_options(module))

    def _read_options(self, module: Module) -> Obj:
        """Return the validated options. The request gets their names and any validation error."""
        names = (name for name in list_option_names(module.spec) if PREFIX + name in self._variables)
        given = {name: value for name in names if (value := self._bridge.get_role_variable(name)) is not None}
        play, is_playbook = self._request["play"], self._request["is_playbook"] is True
        hosts = [play["host"]] if play["strategy"] == "host_pinned" else play["serial_group"]
        host_nodes = {} if is_playbook else self._bridge.collect_host_nodes(hosts)
        given.update(host_nodes)
        params, problem = self.validate(module, given)
        if problem:
            problem = self._describe_invalid_structure(module, given) or problem
            usable = {name: given[name] for name in _REPORT_OPTIONS if isinstance(given.get(name), (str, list))}
            params, _none = self.validate(module, usable)
        names_nodes = host_nodes or any(PREFIX + option in self._variables for option in ("nodes", "selector"))
        self._request.update(given=list(given), problem=problem, targets_play_hosts=not (is_playbook or names_nodes))
        return params

    def _describe_invalid_structure(self, module: Module, given: Obj) -> str:
        """Return the error for the first invalid option that has suboptions, or an empty string."""
        for name, value in given.items():
            if "options" in module.spec.get(name, {}) and self.validate(module, {name: value})[1]:
                return describe_invalid_structure(name, value)
        return ""

    def _begin_run(self, params: Obj, context: Context) -> Obj:
        self._request.update(
            params=to_builtin_types(params),
            environment=dict(os.environ),
            check_mode=context.check_mode,
            secret_values=context.secret_values,
            no_log=bool(self._task.no_log),
        )
        return self._send_first_step(params, context)

    def _send_first_step(self, params: Obj, context: Context) -> Obj:
        with self.lock_tasks():
            if not process.find_address(context.temp_directory):
                process.start_coordinator(context)
        return self._send_step(params, context)

    def _send_step(self, _params: Obj, context: Context) -> Obj:
        if not (address := process.find_address(context.temp_directory)):
            raise MaintenanceError(f"The step {self._request['step']} needs a run: use the role node_maintenance.")
        return dict(to_builtin_types(send_request(address, self._request, self._bridge, context.checkpoint)))
