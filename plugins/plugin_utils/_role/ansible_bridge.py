"""The part of a step that needs Ansible: the task's variables, the inventory and the connection to the host."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils._inputs import parse_names
from ...module_utils._modules.options import is_empty_list
from ...module_utils._text import sanitize_line
from .._action import to_builtin_types
from . import host_probe, job_identity, task_files, variable_names
from .inventory import Host
from .kubeconfig_host import host_reader
from .kubeconfig_host.validation import is_single_path
from .options import PREFIX

if TYPE_CHECKING:
    from ...module_utils._objects import Obj

_HOST_SELECTION_VARIABLE = "_node_maintenance_selection"
# The Node's new boot ID confirms the reboot. The reboot module needs Python on the host and is slower.
_REBOOT_SCRIPT = """\
PATH="$PATH:/usr/sbin:/sbin"
if command -v shutdown >/dev/null; then shutdown -r now "Reboot for node maintenance"; else reboot; fi"""


class AnsibleBridge:
    """Runs in the task's process, and serves the coordinator's callbacks. Results are plain Python types."""

    def __init__(self, action: Any, variables: Obj) -> None:
        self._action, self._variables, self._play = action, variables, action._task.get_play()

    def describe_play(self) -> Obj:
        """Return the fields of a Play."""
        variables = self._variables
        strategy = str(self._play.strategy).rpartition(".")[2]
        skipped_hosts = set() if strategy in ("host_pinned", "free") else self._find_skipped_hosts()
        hosts = [host for host in variables["ansible_play_hosts_all"] if host not in skipped_hosts]
        alive_hosts = set(variables["ansible_play_hosts"])
        fields = {
            "key": self._play._uuid,
            "host": variables["inventory_hostname"],
            "hosts": hosts,
            "lost_hosts": [host for host in hosts if host not in alive_hosts],
            "serial_group": [host for host in variables["ansible_play_batch"] if host not in skipped_hosts],
            "skipped_hosts": list(skipped_hosts),
            "strategy": strategy,
            "forks": variables["ansible_forks"],
            "delegate_host": self._action._task.delegate_to or "",
        }
        return dict(to_builtin_types(fields))

    def get_role_variable(self, name: str) -> Any:
        """Return the rendered variable for the option `name`, or None if it is unset or an empty survey answer."""
        value = to_builtin_types(self._action._templar.template(self._variables.get(PREFIX + name)))
        return (value.strip() or None) if isinstance(value, str) else value

    def get_needed_fact(self) -> object:
        return self.get_role_variable("needed")

    def reject_unknown_variables(self) -> None:
        variable_names.reject_unknown_variables(self._variables)

    def serialize_user_variables(self) -> dict[str, str]:
        return job_identity.serialize_user_variables(self._play.get_variable_manager().extra_vars)

    def load_task_file(self, option: str, given_path: str) -> task_files.TaskFile:
        playbook_directory, temp_directory = Path(self._variables["playbook_dir"]), self._action.temp_directory
        return task_files.load_option(
            self._action._loader, self._play, option, given_path, playbook_directory, temp_directory
        )

    def read_kubeconfig_host(self) -> host_reader.KubeconfigHost:
        """Read the kubeconfig of the host to which the task is delegated."""
        name = to_builtin_types(self._action._task.delegate_to)
        path, context_name = self.get_role_variable("kubeconfig"), self.get_role_variable("context")
        if not is_single_path(path):  # The step `begin` refuses it.
            return host_reader.KubeconfigHost(name, problem="kubeconfig is not a path")
        return host_reader.read_host(self._action, self._run_script, name, path, context_name and str(context_name))

    def probe_host(self, checks_reboot: bool) -> host_probe.ProbeResult:
        """Probe over the task's connection. A failure is returned, so that the host stays in the play."""
        command = self.get_role_variable("reboot_required_command")
        try:
            result = self._run_script(host_probe.build_script(asks_for_reboot=checks_reboot, own_command=command))
        except AnsibleError as error:
            return host_probe.ProbeResult(problem=sanitize_line(error))
        return host_probe.parse_probe_output(result["stdout"], result["stderr"])

    def reboot_host(self) -> str:
        """Return the error of the reboot command, or "" if it has none."""
        try:
            result = self._run_script(_REBOOT_SCRIPT)
        except AnsibleConnectionFailure:  # The connection may close before the command returns.
            return ""
        except AnsibleError as error:
            return sanitize_line(error)
        return f"exit status {result['rc']}: {_get_last_line(result)}".rstrip(": ") if result["rc"] else ""

    def describe_task_failure(self) -> str:
        """Return the failed task's name, its message and its last line of output."""
        task, result = (
            value if isinstance(value, Mapping) else {}
            for value in map(self._variables.get, ("ansible_failed_task", "ansible_failed_result"))
        )
        name = task.get("name") or task.get("action") or "the task file"
        if task.get("no_log") or result.get("_ansible_no_log") or not result:
            return sanitize_line(f"{name}: see above")
        return sanitize_line(": ".join(filter(None, [name, str(result.get("msg", "")), _get_last_line(result)])))

    def list_inventory_hosts(self) -> list[Host]:
        hosts, group_hosts = [], set(self._variables["ansible_play_batch"])
        for name in self._variables["groups"]["all"]:
            variables = self._variables["hostvars"][name]
            selection = variables.get(_HOST_SELECTION_VARIABLE, {}) if name in group_hosts else {}
            node = selection.get("node") or variables.get(f"{PREFIX}node", "")
            hosts.append(Host(*to_builtin_types([name, str(variables.get("ansible_host", "")), str(node).strip()])))
        return hosts

    def collect_host_nodes(self, hosts: list[str]) -> Obj:
        """Return the option `nodes` merged from the variables of `hosts`, or {} if none of them sets it."""
        names: list[str] = []
        has_empty_list = False
        for host in hosts:
            variables = self._variables["hostvars"][host]
            selection = to_builtin_types(dict(variables.get(_HOST_SELECTION_VARIABLE, {})))
            # A play variable is not visible for the hosts of later serial groups.
            play_node = selection.get("node") if f"{PREFIX}node" not in variables else None
            if is_empty_list(selection.get("nodes")):
                has_empty_list = True
            else:
                names += parse_names(selection.get("nodes") or play_node or None)
        return {"nodes": list(dict.fromkeys(names))} if names or has_empty_list else {}

    def _find_skipped_hosts(self) -> set[str]:
        """Return the hosts of the serial group that do not run this invocation of the role, as with `when`."""
        facts = self._play.get_variable_manager()._nonpersistent_fact_cache  # hostvars is too slow for every step.
        hosts = set(self._variables["ansible_play_batch"])
        invoking_hosts = {
            host
            for host in hosts
            if facts.get(host, {}).get(_HOST_SELECTION_VARIABLE, {}).get("invocation") == self._variables["role_uuid"]
        }
        return hosts - invoking_hosts if invoking_hosts else set()  # The shipped playbook records no selection.

    def _run_script(self, script: str) -> Obj:
        return dict(self._action._low_level_execute_command(f"sh -c {shlex.quote(script)}"))


def _get_last_line(result: Mapping[str, object]) -> str:
    """Return the last line of stderr, ignoring that of ssh about its connection, or else the last of stdout."""
    errors = [line for line in str(result.get("stderr", "")).splitlines() if line and "onnection to " not in line]
    return "".join((errors or str(result.get("stdout", "")).splitlines())[-1:])
