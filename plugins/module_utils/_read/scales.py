"""The desired replica counts of workloads whose controller is a custom resource."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._kube.discovery import discover_resources
from .._kube.errors import ApiError, Forbidden, NotFound
from .._objects import get_nested, get_uid, is_deleting

if TYPE_CHECKING:
    from collections.abc import Collection

    from .._cluster.workload import Workload
    from .._kube.client import Client
    from .._kube.discovery import Discovery
    from .._kube.resources import Resource

_POLL_SECONDS = 2


class ScaleReader:
    """Polls the `scale` subresource. A workload is in `replicas` (0 if deleted), or in `errors` with the reason."""

    def __init__(self, client: Client) -> None:
        self.replicas: dict[Workload, int] = {}
        self.errors: dict[Workload, str] = {}
        self._client = client
        self._discovery: Discovery | None = None
        self._read_at = float("-inf")

    def refresh(self, workloads: Collection[Workload]) -> None:
        if not workloads or time.monotonic() - self._read_at < _POLL_SECONDS:
            return
        self.replicas, self.errors = {}, {}
        for workload in workloads:
            try:
                self.replicas[workload] = self._read_replicas(workload)
            except ApiError as error:
                self.errors[workload] = str(error)
        self._read_at = time.monotonic()

    def _read_replicas(self, workload: Workload) -> int:
        """Read the desired replicas. A baseline stores no API group, so the UID selects among same-named kinds."""
        self._discovery = self._discovery or discover_resources(self._client)
        resources = [resource for resource in self._discovery.resources if resource.kind == workload.kind]
        error = None if resources else ApiError(f"the cluster serves no kind {workload.kind}")
        for resource in resources:
            try:
                if (replicas := self._read_scale(resource, workload)) is not None:
                    return replicas
            except Forbidden:
                name = resource.qualified_name
                error = ApiError(f"RBAC does not allow get on {name} and {name}/scale")
            except ApiError as api_error:
                error = api_error
        if error:
            raise error
        return 0

    def _read_scale(self, resource: Resource, workload: Workload) -> int | None:
        """Return spec.replicas of the scale subresource, or None if `resource` has no object with `workload.uid`."""
        try:
            scale = self._client.request(
                "GET", resource.build_path(workload.namespace, workload.name, "scale"), retry=False
            )
        except NotFound:  # Either the object or the subresource does not exist.
            owner = self._client.find(resource, workload.name, workload.namespace)
            if owner and get_uid(owner) == workload.uid and not is_deleting(owner):
                raise ApiError(f"the kind {workload.kind} has no scale subresource") from None
            return None
        return int(get_nested(scale, "spec", "replicas", default=0)) if get_uid(scale) == workload.uid else None
