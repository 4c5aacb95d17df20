"""Checks RBAC permissions, and reports all missing ones in one error."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .._errors import PreconditionError
from . import resources as kinds
from .client import map_in_parallel
from .errors import Forbidden

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from .client import Client


@dataclass(frozen=True)
class Permission:
    """A verb on a resource that RBAC must allow. `workaround` tells the user how to avoid needing it."""

    verb: str
    resource: kinds.Resource
    namespace: str = ""
    subresource: str = ""
    name: str = ""
    workaround: str = field(default="", compare=False)

    def __str__(self) -> str:
        resource_name = f"{self.resource.plural}.{self.resource.group}".rstrip(".") + f"/{self.subresource}".rstrip("/")
        return f"{self.verb} {resource_name}" + (f" in {self.namespace}" if self.namespace else "")


def build_permissions(verbs: str, *resources: kinds.Resource, **scope: str) -> list[Permission]:
    return [Permission(verb, resource, **scope) for resource in resources for verb in verbs.split()]


PLAN_PERMISSIONS = [
    *build_permissions("get list", kinds.NODES, kinds.PODS, kinds.NAMESPACES, kinds.CLAIMS, kinds.VOLUMES, kinds.PDBS),
    *build_permissions(
        "get list", kinds.DEPLOYMENTS, kinds.REPLICA_SETS, kinds.STATEFUL_SETS, kinds.DAEMON_SETS, kinds.JOBS
    ),
    *build_permissions("list", kinds.HPAS, kinds.SERVICES, kinds.QUOTAS, kinds.NETWORK_POLICIES, kinds.CSI_DRIVERS),
]
_WILDCARD_PERMISSION = Permission("*", kinds.Resource("*/v1", "*", "*"))


def _is_allowed(client: Client, permission: Permission) -> bool:
    attributes = {
        "verb": permission.verb,
        "group": permission.resource.group,
        "resource": permission.resource.plural,
        "subresource": permission.subresource,
        "namespace": permission.namespace,
        "name": permission.name,
    }
    return bool(client.create(kinds.ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})["status"]["allowed"])


def _find_denied(client: Client, required: Iterable[Permission]) -> list[Permission]:
    permissions = list(dict.fromkeys(required))
    return [
        permission
        for permission, is_allowed in zip(
            permissions, map_in_parallel(lambda permission: _is_allowed(client, permission), permissions), strict=True
        )
        if not is_allowed
    ]


def require_permissions(client: Client, required: list[Permission]) -> None:
    if _is_allowed(client, _WILDCARD_PERMISSION):
        return
    denied_cluster_wide = set(_find_denied(client, (replace(permission, namespace="") for permission in required)))
    if missing := _find_denied(
        client, (permission for permission in required if replace(permission, namespace="") in denied_cluster_wide)
    ):
        bullet_list = "".join(f"\n- {permission}" for permission in missing)
        workarounds = "".join(
            f" {text}"
            for text in dict.fromkeys(permission.workaround for permission in missing if permission.workaround)
        )
        raise PreconditionError(
            f"Missing RBAC permissions on {client.server}, so nothing was changed:{bullet_list}\n"
            f"The collection's examples/rbac directory has roles that grant them.{workarounds}",
            missing_permissions=[str(permission) for permission in missing],
        )


@contextmanager
def explain_forbidden(client: Client, required: list[Permission]) -> Iterator[None]:
    """Replace a 403 error with an error that lists every missing permission in `required`."""
    try:
        yield
    except Forbidden:
        require_permissions(client, required)
        raise
