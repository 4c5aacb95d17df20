"""What a step knows about the Ansible task that requested it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .coordinator.protocol import invoke_callback

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from .host_probe import ProbeResult
    from .inventory import Host
    from .kubeconfig_host.host_reader import KubeconfigHost
    from .task_files import TaskFile


@dataclass(frozen=True)
class Play:
    """The task's play. Each method calls the method of the same name on the task's AnsibleBridge."""

    connection: Connection
    lost_hosts: list[str]  # Those that have failed or become unreachable.
    key: str = ""
    host: str = ""
    hosts: list[str] = field(default_factory=list)
    serial_group: list[str] = field(default_factory=list)  # The hosts of the current serial group that are not lost.
    skipped_hosts: list[str] = field(default_factory=list)  # They skip the role, and are in no other field.
    strategy: str = "host_pinned"
    forks: int = 1
    delegate_host: str = ""  # The task's delegate_to.

    @property
    def slides(self) -> bool:
        """True if each host runs the role at its own pace."""
        return self.strategy == "host_pinned"

    @property
    def requesting_hosts(self) -> list[str]:
        """The hosts on whose behalf the task runs."""
        return [self.host] if self.slides else self.serial_group

    def reject_unknown_variables(self) -> None:
        invoke_callback(self.connection, "reject_unknown_variables")

    def list_inventory_hosts(self) -> list[Host]:
        return list(invoke_callback(self.connection, "list_inventory_hosts"))

    def load_task_file(self, option: str, given_path: str) -> TaskFile:
        task_file: TaskFile = invoke_callback(self.connection, "load_task_file", option, given_path)
        return task_file

    def serialize_user_variables(self) -> dict[str, str]:
        return dict(invoke_callback(self.connection, "serialize_user_variables"))

    def get_needed_fact(self) -> object:
        return invoke_callback(self.connection, "get_needed_fact")

    def read_kubeconfig_host(self) -> KubeconfigHost:
        host: KubeconfigHost = invoke_callback(self.connection, "read_kubeconfig_host")
        return host

    def probe_host(self, *, checks_reboot: bool = False) -> ProbeResult:
        result: ProbeResult = invoke_callback(self.connection, "probe_host", checks_reboot)
        return result

    def reboot_host(self) -> str:
        return str(invoke_callback(self.connection, "reboot_host"))

    def describe_task_failure(self) -> str:
        return str(invoke_callback(self.connection, "describe_task_failure"))
