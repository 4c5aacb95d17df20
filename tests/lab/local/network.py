"""The lab's network: a hub namespace with a bridge, and one namespace per node. No route leads off the machine.

The namespaces have no names. Each lasts as long as the process that holds it, so none can be left behind.
"""

import ctypes
import os
import secrets
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .. import debian
from ..waiting import wait_until
from . import supervisor

# All within 198.18.0.0/15, which is reserved for tests.
HUB = "198.18.0.1"
SERVICES = "198.18.128.0/20"
API_SERVICE = "198.18.128.1"
LAB_SUBNET = "198.18.0.0/15"


def get_node_address(node: str) -> str:
    return f"198.18.0.{10 + _parse_node_number(node)}"


def get_pod_subnet(node: str) -> str:
    return f"198.19.{_parse_node_number(node)}.0/24"


def _parse_node_number(node: str) -> int:
    return int(node.removeprefix("node-"))


def find_free_port() -> int:
    """Return a free port below the ephemeral range, so that no client takes it while its server restarts."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", 10_000 + secrets.randbelow(20_000))) as probe:
            return probe.getsockname()[1]


class Network:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def build_nsenter_prefix(self, name: str = "hub") -> list[str]:
        """Return the prefix that runs a command in the network namespace of the hub or a node."""
        return ["nsenter", f"--net={self._get_namespace_path(name)}"]

    def create(self, nodes: list[str]) -> None:
        self._create_namespace("hub")
        self._run_ip_commands("hub", "link add br0 type bridge", f"addr add {HUB}/24 dev br0", "link set br0 up")
        self._run_ip_commands("hub", f"route add {SERVICES} dev br0")
        for node in nodes:
            owner_pid, address = self._create_namespace(node), get_node_address(node)
            self._run_ip_commands(
                "hub",
                f"link add {node} type veth peer name eth0 netns {owner_pid}",
                f"link set {node} master br0 up",
                f"route add {get_pod_subnet(node)} via {address}",
            )
            self._run_ip_commands(node, f"addr add {address}/24 dev eth0", "link set eth0 up")
            self._run_ip_commands(
                node, f"route add unreachable {get_pod_subnet(node)}", f"route add {LAB_SUBNET} via {HUB}"
            )

    def forward(self, name: str, port: int) -> None:
        """Forward a port of the machine's loopback to the same port of the hub."""
        relay, socket_path = [debian.NETWORK.get_program("socat"), "-b", "262144"], self.directory / f"{name}.sock"
        inner = [
            *self.build_nsenter_prefix(),
            *relay,
            f"UNIX-LISTEN:{socket_path},fork,backlog=256",
            f"TCP:{HUB}:{port},nodelay",
        ]
        outer = [*relay, f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=256", f"UNIX:{socket_path}"]
        supervisor.call(self.directory, "add", f"forwarder-{name}-inner", inner)
        supervisor.call(self.directory, "add", f"forwarder-{name}-outer", outer)

    def listen(self) -> socket.socket:
        def listen_in_hub() -> socket.socket:
            with self._get_namespace_path("hub").open() as handle:
                if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "cannot enter the lab's network")
            return socket.create_server((HUB, 0))

        # setns moves only the calling thread, and a socket stays in the namespace where it was made.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(listen_in_hub).result()

    def _get_namespace_path(self, name: str) -> Path:
        return self.directory / f"{name}.net"

    def _create_namespace(self, name: str) -> int:
        pid = supervisor.call(self.directory, "add", f"net-{name}", ["unshare", "--net", "sleep", "infinity"])
        handle = f"/proc/{pid}/ns/net"
        wait_until(lambda: os.readlink(handle) != os.readlink("/proc/self/ns/net"), 30, "a namespace", interval=0.01)
        self._get_namespace_path(name).symlink_to(handle)
        self._run_ip_commands(name, "link set lo up")
        # A refusal lost to the ICMP rate limit would be retried by TCP, and hide an outage.
        settings = ["net.ipv4.ip_forward=1", "net.ipv4.icmp_ratemask=0"]
        busybox = debian.NETWORK.get_program("busybox")
        subprocess.run([*self.build_nsenter_prefix(name), busybox, "sysctl", "-qw", *settings], check=True)
        return pid

    def _run_ip_commands(self, name: str, *commands: str) -> None:
        ip_command = [*self.build_nsenter_prefix(name), debian.NETWORK.get_program("ip"), "-batch", "-"]
        subprocess.run(ip_command, input="\n".join(commands), text=True, check=True)
