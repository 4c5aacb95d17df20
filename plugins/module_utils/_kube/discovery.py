"""API discovery: lists the kinds that a cluster serves, and resolves a kind, plural or short name to one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import MaintenanceError, format_name_suggestions
from .._objects import Obj, get_nested
from .client import JSON, map_in_parallel
from .errors import ApiError
from .resources import Resource

if TYPE_CHECKING:
    from .client import Client

_AGGREGATED_KIND = "APIGroupDiscoveryList"
# Kubernetes 1.29 serves v2beta1 and later releases v2.
_ACCEPT = ",".join([*(f"{JSON};g=apidiscovery.k8s.io;v={v};as={_AGGREGATED_KIND}" for v in ("v2", "v2beta1")), JSON])


@dataclass(frozen=True)
class ServedResource(Resource):
    """A resource from API discovery, with its verbs and alternative names."""

    verbs: tuple[str, ...] = ()
    short_names: tuple[str, ...] = ()
    singular: str = ""

    @property
    def qualified_name(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")


@dataclass(frozen=True)
class Gap:
    """An API version that the cluster lists, but whose resources could not be discovered."""

    api_version: str
    reason: str


@dataclass(frozen=True)
class Discovery:
    """Every version of every kind that a cluster serves, with each group's preferred version first."""

    served: tuple[ServedResource, ...]
    gaps: tuple[Gap, ...] = ()

    @property
    def resources(self) -> list[ServedResource]:
        """The preferred version of every kind."""
        preferred: dict[str, ServedResource] = {}
        for resource in self.served:
            preferred.setdefault(resource.qualified_name, resource)
        return list(preferred.values())

    def list_versions(self, resource: Resource) -> list[ServedResource]:
        return [other for other in self.served if (other.group, other.plural) == (resource.group, resource.plural)]

    def resolve(self, kind: str, api_version: str | None = None) -> ServedResource:
        """Return the resource whose kind, plural or short name is `kind`, in any case and with an optional `.group`."""
        kind, api_version = kind.strip(), (api_version or "").strip()
        matches = _match_resources(kind.lower(), self.served)
        if not matches:
            known_names = {name.lower(): name for resource in self.served for name in (resource.plural, resource.kind)}
            gap_text = "".join(f" {gap.api_version} could not be read: {gap.reason}." for gap in self.gaps)
            raise MaintenanceError(
                f"This cluster has no kind {kind!r}.{format_name_suggestions(kind, known_names.values())}{gap_text}"
            )
        if api_version:
            versions = ", ".join(dict.fromkeys(resource.api_version for resource in matches))
            matches = [resource for resource in matches if resource.api_version == api_version.lower()]
            if not matches:
                raise MaintenanceError(f"This cluster does not serve {kind} as {api_version}, only as {versions}.")
        # As in kubectl, the core group takes precedence over other groups with the same kind.
        matches = [resource for resource in matches if not resource.group] or matches
        choices = list(dict.fromkeys(resource.qualified_name for resource in matches))
        if len(choices) > 1:
            raise MaintenanceError(f"The kind {kind!r} is ambiguous. Set api_version, or write {' or '.join(choices)}.")
        return matches[0]


def _match_resources(requested_name: str, served: tuple[ServedResource, ...]) -> list[ServedResource]:
    name, _dot, qualifier = requested_name.partition(".")
    in_group = [
        resource
        for resource in served
        if qualifier in ("", resource.group, ".".join(reversed(resource.api_version.split("/"))))
    ]
    by_name = [resource for resource in in_group if name in (resource.kind.lower(), resource.plural, resource.singular)]
    return (by_name if name else []) or [resource for resource in in_group if name in resource.short_names]


def discover_resources(client: Client) -> Discovery:
    documents = map_in_parallel(lambda path: client.request("GET", path, accept=_ACCEPT), ("/api", "/apis"))
    parts = [part for document in documents for part in _read_discovery_document(client, document)]
    return Discovery(
        tuple(resource for part in parts for resource in part.served), tuple(gap for part in parts for gap in part.gaps)
    )


def _read_discovery_document(client: Client, document: Obj) -> list[Discovery]:
    if document.get("kind") == _AGGREGATED_KIND:
        return [
            _parse_aggregated_version(get_nested(group, "metadata", "name", default=""), version)
            for group in document.get("items") or []
            for version in group.get("versions") or []
        ]
    # Some API proxies support only unaggregated discovery, which takes one request per API version.
    group_versions = [
        version["groupVersion"] for group in document.get("groups") or [] for version in group["versions"]
    ]
    return map_in_parallel(
        lambda api_version: _fetch_api_version(client, api_version), document.get("versions") or group_versions
    )


def _parse_aggregated_version(group: str, version: Obj) -> Discovery:
    api_version = f"{group}/{version['version']}".removeprefix("/")
    if version.get("freshness") == "Stale":
        return Discovery((), (Gap(api_version, "the aggregated API server is unavailable"),))
    return Discovery(
        tuple(
            _build_resource(api_version, kind, entry["resource"], entry["scope"] == "Namespaced", entry)
            for entry in version.get("resources") or []
            if (kind := get_nested(entry, "responseKind", "kind"))  # An entry without a kind has only subresources.
        )
    )


def _fetch_api_version(client: Client, api_version: str) -> Discovery:
    try:
        resource_list = client.request("GET", f"/{'apis' if '/' in api_version else 'api'}/{api_version}", retry=False)
    except ApiError as error:
        return Discovery((), (Gap(api_version, str(error)),))
    return Discovery(
        tuple(
            _build_resource(api_version, entry["kind"], entry["name"], entry["namespaced"], entry)
            for entry in resource_list.get("resources") or []
            if "/" not in entry["name"]
        )
    )


def _build_resource(api_version: str, kind: str, plural: str, namespaced: bool, entry: Obj) -> ServedResource:
    singular = entry.get("singularResource") or entry.get("singularName") or kind.lower()
    verbs, short_names = tuple(entry.get("verbs") or ()), tuple(entry.get("shortNames") or ())
    return ServedResource(api_version, kind, plural, namespaced, verbs, short_names, singular)
