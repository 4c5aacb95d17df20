"""Reads a host's kubeconfig and its ssh command from the connection of a task that is delegated to that host."""

from __future__ import annotations

import re
import shlex
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display

from ....module_utils._errors import MaintenanceError
from ....module_utils._text import sanitize_line
from ..._action import to_builtin_types
from .kubeconfig import read_kubeconfig
from .tunnel import SSH_OVERRIDES, SshCommand

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from .kubeconfig import RemoteKubeconfig, ScriptRunner

_PASSWORD_VARIABLE = "GRACEFUL_K8S_SSH_PASSWORD"
_PROMPT_VARIABLE = "GRACEFUL_K8S_SSH_PROMPT"
# ssh also asks this program to confirm an unknown host key, which must fail.
_ASKPASS_SCRIPT = f"""\
#!/bin/sh
case $1 in *"${_PROMPT_VARIABLE}"*) printenv {_PASSWORD_VARIABLE} ;; *) exit 1 ;; esac
"""


@dataclass(frozen=True)
class KubeconfigHost:
    """One host of kubeconfig_host. It has either a `kubeconfig` or a `problem`."""

    name: str
    ssh_command: SshCommand | None = None  # None for a local connection.
    kubeconfig: RemoteKubeconfig | None = None
    problem: str = ""
    is_unreachable: bool = False  # It may be rebooting, so it remains a candidate for a failover.


def read_host(
    action: Any, run_script: ScriptRunner, name: str, path: str | None, context_name: str | None
) -> KubeconfigHost:
    """Read the host `name`, to which the task of `action` is delegated. A failure is returned, not raised."""
    host, connection = KubeconfigHost(name), action._connection
    try:
        if connection.transport == "ssh":
            host = replace(host, ssh_command=_build_ssh_command(connection, action.temp_directory))
        elif connection.transport != "local":
            raise MaintenanceError(f"its ansible_connection is {connection.transport}, but must be ssh or local")
        with _disable_verbose_output():
            return replace(host, kubeconfig=read_kubeconfig(run_script, path, context_name))
    except (AnsibleError, MaintenanceError) as error:
        is_unreachable = isinstance(error, AnsibleConnectionFailure) and host.ssh_command is not None
        return replace(host, problem=sanitize_line(error), is_unreachable=is_unreachable)


def _build_ssh_command(connection: Any, temp_directory: Path) -> SshCommand:
    """Return the command of the ssh plugin `connection`, after giving the plugin SSH_OVERRIDES too."""
    connection.set_option("ssh_args", f"{shlex.join(SSH_OVERRIDES)} {connection.get_option('ssh_args') or ''}")
    executable = str(connection.get_option("ssh_executable"))
    words = [word.decode(errors="surrogateescape") for word in connection._build_command(executable, "ssh")]
    # sshpass may precede the executable. It reads the password from a pipe, which works only once.
    arguments = [word for word in words[words.index(executable) :] if not re.fullmatch("-v+", word)]
    destination = to_builtin_types(connection.get_option("host") or connection._play_context.remote_addr)
    password = connection.get_option("password") or connection._play_context.password
    if not password:
        return SshCommand((*arguments, "-oBatchMode=yes"), destination, {})
    askpass = temp_directory / "graceful-askpass"
    if not askpass.exists():
        askpass.write_text(_ASKPASS_SCRIPT)
        askpass.chmod(0o700)
    environment = {
        "SSH_ASKPASS": askpass,
        "SSH_ASKPASS_REQUIRE": "force",
        "DISPLAY": "-",  # OpenSSH before 8.4 needs this instead.
        _PASSWORD_VARIABLE: password,
        _PROMPT_VARIABLE: connection.get_option("sshpass_prompt") or "assword",
    }
    return SshCommand((*arguments, "-oNumberOfPasswordPrompts=1"), destination, to_builtin_types(environment))


@contextmanager
def _disable_verbose_output() -> Iterator[None]:
    """Keep Ansible from printing or logging a command's stdout. no_log would also hide ssh's errors."""
    settings = [(Display(), "verbosity"), (Display(), "log_verbosity"), (constants, "DEFAULT_DEBUG")]
    original_values = [getattr(owner, name, 0) for owner, name in settings]
    for owner, name in settings:
        setattr(owner, name, 0)
    try:
        yield
    finally:
        for (owner, name), value in zip(settings, original_values, strict=True):
            setattr(owner, name, value)
