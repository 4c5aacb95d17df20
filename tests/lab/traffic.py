"""Counts the requests that fail."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cluster import Cluster

RATE = 10  # Requests per second to each Service.
SENDER = Path(__file__).with_name("sender.py")


@dataclass(frozen=True)
class RequestCounts:
    sent: int
    failures: list[str]  # The time and error of each.

    @property
    def failed(self) -> int:
        return len(self.failures)

    def __repr__(self) -> str:
        return f"{self.failed} of {self.sent} failed" + "".join(f", first at {text}" for text in self.failures[:1])


@dataclass
class Traffic:
    """Request counts, available after the `with` block ends. Earlier access raises AttributeError."""

    services: dict[str, RequestCounts] = field(init=False)

    def __getitem__(self, name: str) -> RequestCounts:
        return self.services[name]

    @property
    def sent(self) -> int:
        return sum(counts.sent for counts in self.services.values())

    @property
    def failed(self) -> int:
        return sum(counts.failed for counts in self.services.values())


def get_cluster_ips(cluster: Cluster, namespace: str, names: Sequence[str]) -> dict[str, str]:
    """Return the ClusterIPs of the Services in `names` ("name" or "namespace/name"), or of all in `namespace`."""
    addresses = {}
    for name in names or [service["metadata"]["name"] for service in cluster.list("service", namespace)]:
        service_namespace, _, service = name.rpartition("/")
        addresses[name] = cluster.get("service", service, service_namespace or namespace)["spec"]["clusterIP"]
    return addresses


@contextmanager
def send_traffic(cluster: Cluster, addresses: dict[str, str], rate: int = RATE) -> Iterator[Traffic]:
    if not addresses:
        raise ValueError("there is no Service to send requests to")
    result = Traffic()
    command = _build_command(cluster, "count", addresses, rate)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sender:
        sender.stdout.readline()
        try:
            yield result
        finally:
            counts_by_service = json.loads(sender.communicate(timeout=60)[0] or "{}")
    if sender.returncode:
        raise RuntimeError("the request sender failed")
    result.services = {name: RequestCounts(**counts) for name, counts in counts_by_service.items()}


def wait_for_responses(cluster: Cluster, addresses: dict[str, str]) -> None:
    subprocess.run(_build_command(cluster, "wait", addresses, RATE), stdin=subprocess.DEVNULL, check=True)


def _build_command(cluster: Cluster, mode: str, addresses: dict[str, str], rate: int) -> list[str]:
    arguments = [mode, json.dumps(addresses), str(rate)]
    return [*cluster.provider.build_python_command(), "-I", "-S", "-c", SENDER.read_text(), *arguments]
