"""The requests that stop a pod. Watches can lag by seconds, so each first rereads its preconditions from the API."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

from .._kube.client import map_in_parallel
from .._kube.errors import ApiError, Conflict
from .._objects import Obj, get_nested, get_node_name, is_deleting, is_deregistered, is_ready
from .._read.heartbeats import has_stale_heartbeat
from .requests import Patch, Request

if TYPE_CHECKING:
    from collections.abc import Collection

    from .._kube.client import Client


class RemainingPodNotReadyError(ApiError):
    """A pod that must keep serving is not Ready, or its node has a stale heartbeat."""

    def __init__(self, stale_heartbeat_nodes: Collection[str] = ()) -> None:
        super().__init__("a remaining pod is not Ready")
        self.stale_heartbeat_nodes = stale_heartbeat_nodes


@dataclass(eq=False)
class StopRequest(Request):
    """A step in stopping `pod`. It fails unless each of `remaining_pods` is still Ready."""

    pod: Obj
    remaining_pods: list[Obj]
    checks_heartbeat: bool

    def __post_init__(self) -> None:
        self.should_retry = False  # The eviction queue rechecks its conditions before each attempt.

    def send(self, client: Client) -> Obj | None:
        if not all(pod and is_ready(pod) for pod in map_in_parallel(client.refresh, self.remaining_pods)):
            raise RemainingPodNotReadyError
        nodes = sorted(set(map(get_node_name, self.remaining_pods))) if self.checks_heartbeat else []
        stale_flags = map_in_parallel(partial(has_stale_heartbeat, client), nodes)
        if stale_nodes := list(compress(nodes, stale_flags)):
            raise RemainingPodNotReadyError(stale_nodes)
        return self.execute(client)

    def execute(self, _client: Client, /) -> Obj | None:
        """Perform the request after the check has passed. The base class only checks."""
        return None


@dataclass(eq=False)
class DryRunEviction(StopRequest):
    """Checks whether the pod's PDB and the admission webhooks would allow its eviction."""

    def execute(self, client: Client, /) -> None:
        client.evict(self.pod, dry_run=True)


@dataclass(eq=False)
class Evict(StopRequest):
    """Evicts or deletes the pod. For a deregistered pod, it fails if the kubelet has marked it Ready again."""

    grace_period: int | None = None
    bypasses_pdb: bool = False

    def execute(self, client: Client, /) -> None:
        stop_pod = client.delete if self.bypasses_pdb else client.evict
        stop_pod(self.pod, grace_period=self.grace_period, same_version=is_deregistered(self.pod))


@dataclass(eq=False)
class EvictSurplus(Evict):
    """Evicts the pod, and then sends `writes`, which make it surplus to its ReplicaSet.

    Only the eviction can carry the pod's resourceVersion as a precondition. A ReplicaSet that was scaled down first
    would delete the pod even if the kubelet had just marked it Ready again.
    """

    deployment: Obj | None = None  # The version from when the request was built.
    writes: list[Patch] = field(default_factory=list)
    gate: Patch | None = None  # Sent first, so that a pod that the ReplicaSet creates before `writes` never runs.
    ungate: Patch | None = None  # Sent instead of `writes` if the pod was not stopped.

    def execute(self, client: Client, /) -> None:
        if self.deployment:
            generation = get_nested(client.refresh(self.deployment), "metadata", "generation")
            if generation != self.deployment["metadata"]["generation"]:
                raise Conflict("the generation of the pod's Deployment has changed", 409)
        writes = [self.ungate] if self.ungate else []
        try:
            if self.gate:
                self.gate.send(client)
            self._try_evict(client)
            writes = self.writes
        finally:
            self.should_retry = True
            for write in writes:
                write.send(client)

    def _try_evict(self, client: Client) -> None:
        try:
            super().execute(client)
        except ApiError:  # The ReplicaSet deletes the pod regardless of PDBs and webhooks.
            latest = client.refresh(self.pod) if is_deregistered(self.pod) else None
            version = self.pod["metadata"]["resourceVersion"]
            if latest and not is_deleting(latest) and latest["metadata"]["resourceVersion"] != version:
                raise Conflict("the kubelet may have marked the pod Ready again", 409) from None
