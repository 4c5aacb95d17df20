"""Starts and controls the processes of a local lab."""

import os
import shlex
import shutil
import socket
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import binaries, debian
from ..api import UNAVAILABLE, Api
from ..provider import Component, Provider
from ..waiting import wait_until
from . import image, network, node, supervisor
from .control_plane import ControlPlane


class Local(Provider):
    """With no nodes it runs on plain loopback ports, and needs neither root nor namespaces."""

    image = image.NAME

    @cached_property
    def bin(self) -> Path:
        link = self.directory / "bin"
        if not link.exists():
            link.symlink_to(binaries.install_for_local())
        return link.resolve()

    @cached_property
    def _network(self) -> network.Network:
        return network.Network(self.directory)

    @cached_property
    def _api(self) -> Api:
        return Api(self.directory / "kubeconfig-lab")

    def launch(self, detach: bool) -> None:
        supervisor.launch(self.directory, detach)
        nodes = self.spec.node_names
        address = network.HUB if nodes else "127.0.0.1"
        control_plane = ControlPlane(self.directory, address, network.find_free_port(), network.find_free_port())
        control_plane.write_files()
        (self.directory / "manager-url").write_text(f"https://127.0.0.1:{control_plane.manager_port}")
        if nodes:
            required_programs = [image.PYTHON, *(["ssh"] if self.spec.ssh else [])]
            if missing := [program for program in required_programs if not shutil.which(program)]:
                raise RuntimeError(f"the lab needs {', '.join(missing)}: install python3 and openssh-client")
            self._network.create(nodes)
            self._network.forward("api", control_plane.api_port)
            self._network.forward("manager", control_plane.manager_port)
        for name, command in control_plane.build_storage_commands().items():
            self._add(name, command)
        self._wait_for_api()
        if self.spec.controllers:
            self._add("controller-manager", control_plane.build_controller_manager_command())
        if nodes:
            self._add("scheduler", control_plane.build_scheduler_command())
            self._boot(nodes)
            proxy_command = control_plane.build_proxy_command(binaries.get_kubernetes_version())
            self._add("proxy", proxy_command, f"PATH={debian.NETWORK.wrapper_directory}:{os.defpath}")

    def destroy(self) -> None:
        try:
            self._call("finish")
        except OSError:  # The supervisor was killed, and its processes died with it.
            shutil.rmtree(self.directory, ignore_errors=True)
        wait_until(lambda: not self.directory.exists(), 120, f"the removal of {self.directory}")

    def build_python_command(self) -> list[str]:
        return [*self.build_network_prefix(), sys.executable]

    def build_network_prefix(self) -> list[str]:
        return self._network.build_nsenter_prefix()

    def get_node_directory(self, node: str) -> Path:
        return self.directory / node / "var/lib/lab"

    def clear_faults(self) -> None:
        for manifest in self.directory.glob("node-*/var/lib/lab/static-pods/*"):
            manifest.unlink()
        for name in self._call("clear_faults"):
            self.start(name)

    def start(self, name: str) -> None:
        if name in ("controller-manager", "scheduler"):  # Otherwise it waits for the old Lease to expire.
            self._api.delete("lease", f"kube-{name}", "kube-system")
        self._call("start", name)
        if name == "apiserver":
            self._wait_for_api()

    def stop(self, name: str) -> None:
        self._call("stop", name)

    def send_signal(self, name: Component, number: int) -> None:
        self._call("send_signal", name, number)

    def set_reboot(self, node: str, seconds: float, takes_down: list[Component]) -> None:
        self._call("set_reboot", node, seconds, takes_down)

    def get_ssh_variables(self, node: str) -> dict[str, Any]:
        socat = debian.NETWORK.get_program("socat")
        options = {
            "ProxyCommand": shlex.join([*self._network.build_nsenter_prefix(), socat, "-", "TCP:%h:%p,nodelay"]),
            "UserKnownHostsFile": self.directory / "known_hosts",
            "IdentitiesOnly": "yes",
        }
        return {
            "ansible_host": network.get_node_address(node),
            "ansible_user": "root",
            "ansible_ssh_private_key_file": str(self.directory / "ssh-user"),
            "ansible_ssh_common_args": shlex.join(["-F", os.devnull, *(f"-o{k}={v}" for k, v in options.items())]),
            "ansible_pipelining": True,
            "ansible_python_interpreter": sys.executable,
        }

    def listen(self) -> socket.socket:
        return self._network.listen() if self.spec.nodes else socket.create_server(("127.0.0.1", 0))

    def get_controller_manager_url(self) -> str:
        return (self.directory / "manager-url").read_text()

    def _boot(self, nodes: list[str]) -> None:
        image.build(self.directory / "image.tar")
        package_roots = [debian.NETWORK.root, debian.RUNTIME.root]
        if self.spec.ssh:
            node.write_ssh_keys(self.directory)
            package_roots.append(debian.SSH.root)
        for name in nodes:
            node.write_disk(self.directory, name)
            boot_command = node.build_boot_command(self.directory, name, self.bin, package_roots)
            self._call("add", name, [*self._network.build_nsenter_prefix(name), *boot_command])
        wait_until(lambda: self._api.find("node", nodes[0]), 120, "the first Node")

    def _add(self, name: str, command: list[str], *environment: str) -> None:
        # A control plane that is starved by the tests would update Services late, and lose requests.
        prefix = ["nice", "-n", "-10", *self._network.build_nsenter_prefix()] if self.spec.nodes else []
        self._call("add", name, [*prefix, "env", *environment, self.bin / command[0], *command[1:]])

    def _wait_for_api(self) -> None:
        wait_until(lambda: self._api.request("GET", "/readyz"), 120, "the API server", ignore=UNAVAILABLE)

    def _call(self, method: str, *arguments: Any) -> Any:
        return supervisor.call(self.directory, method, *arguments)
