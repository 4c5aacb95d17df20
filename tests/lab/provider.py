"""The interface of a provider, which runs the cluster's processes."""

import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Component = Literal["apiserver", "controller-manager", "scheduler"]


class Unsupported(Exception):
    """The provider does not support the operation. A test that raises this is skipped."""


@dataclass(frozen=True)
class LabSpec:
    provider: str
    nodes: int
    controllers: bool
    ssh: bool = True

    @property
    def node_names(self) -> list[str]:
        return [f"node-{number}" for number in range(1, self.nodes + 1)]


class Provider(ABC):
    """Keeps all its state in `directory`, so that any process can attach to a running lab.

    `launch` leaves three files there: kubeconfig (for tests), kubeconfig-lab (for the lab itself) and audit/audit.log.
    """

    image: str

    def __init__(self, directory: Path, spec: LabSpec) -> None:
        self.directory = directory
        self.spec = spec

    @property
    @abstractmethod
    def bin(self) -> Path:
        """The directory that holds kubectl."""

    @abstractmethod
    def launch(self, detach: bool) -> None:
        """Start the cluster. Unless `detach` is set, it stops when this process exits or is killed."""

    @abstractmethod
    def destroy(self) -> None: ...

    @abstractmethod
    def build_python_command(self) -> list[str]:
        """Return the command of a Python interpreter that can reach ClusterIPs."""

    def get_image(self, _server: str) -> str:
        """Return the image that contains a shell and the given server."""
        return self.image

    def clear_faults(self) -> None:  # noqa: B027
        """Revert the effects of the methods below."""

    def start(self, name: str) -> None:
        raise Unsupported("starting a node or component needs the local provider")

    def stop(self, name: str) -> None:
        raise Unsupported("stopping a node or component needs the local provider")

    def send_signal(self, name: Component, number: int) -> None:
        raise Unsupported("pausing a component needs the local provider")

    def set_reboot(self, node: str, seconds: float, takes_down: list[Component]) -> None:
        raise Unsupported("rebooting needs the local provider")

    def get_ssh_variables(self, node: str) -> dict[str, Any]:
        raise Unsupported("SSH needs the local provider")

    def get_node_directory(self, node: str) -> Path:
        """Return the node's /var/lib/lab. The kubelet reads its `static-pods`, and its `services` run at boot."""
        raise Unsupported("writing to a node's disk needs the local provider")

    def build_network_prefix(self) -> list[str]:
        """Return the command prefix that runs a local program in the lab's network."""
        raise Unsupported("running a program inside the lab needs the local provider")

    def listen(self) -> socket.socket:
        """Return a listening socket that the API server can reach."""
        raise Unsupported("serving inside the lab needs the local provider")

    def get_controller_manager_url(self) -> str:
        raise Unsupported("reaching the controller manager needs the local provider")
