"""Reads a graph's objects from the API server, and records the kinds that could not be read."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from ..._kube.client import map_in_parallel
from ..._kube.errors import ApiError, Transient, Unauthorized
from ..._objects import Obj, get_name, get_namespace, get_uid
from ..build import build_graph
from ..errors import GraphTooLargeError
from ..model import BOUND_TO, MOUNTS, OWNED_BY, PROTECTED_BY, RUNS_ON, SCALED_BY, SERVED_BY, Graph
from ..references import GroupKind, iter_references, parse_group_kind, trim_for_graph

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from ..._kube.client import Client
    from ..._kube.discovery import Discovery, ServedResource

POD, NODE = ("", "Pod"), ("", "Node")
# Kinds that select a pod or workload. No object references them, so they can only be found by listing.
SELECTING_KINDS = {
    ("", "Service"): SERVED_BY,
    ("policy", "PodDisruptionBudget"): PROTECTED_BY,
    ("autoscaling", "HorizontalPodAutoscaler"): SCALED_BY,
}
_RELATIONS_NEEDING_SPEC = {
    POD: {RUNS_ON, MOUNTS},
    ("", "PersistentVolumeClaim"): {BOUND_TO},
    **{kind: {relation} for kind, relation in SELECTING_KINDS.items()},
}
# Like the garbage collector, track every kind that supports these verbs, except Events.
_COLLECTED_VERBS = {"list", "watch", "delete"}
_EVENT_KINDS = {("", "Event"), ("events.k8s.io", "Event")}
_MAX_LOOKUPS_BY_NAME = 20  # For more names of one kind in one namespace, a single list call is cheaper.
_MAX_THROTTLED_ATTEMPTS = 5

# An object's kind, namespace and name.
_ObjectKey = tuple[GroupKind, str, str]


class ListRequest(NamedTuple):
    """One list call: a kind, in one namespace or in all, with an optional field selector."""

    kind: GroupKind
    namespace: str = ""
    fields: str = ""


def format_field_selector(field: str, value: str) -> str:
    """Return the field selector `field`=`value`, with `value` escaped."""
    return field + "=" + re.sub(r"[\\,=]", r"\\\g<0>", value)


class GraphReader:
    """Lists objects and builds their graph. Raises GraphTooLargeError after `max_objects` objects, if that is set."""

    def __init__(
        self, client: Client, discovery: Discovery, relations: Collection[str], excluded: Iterable[GroupKind]
    ) -> None:
        self.relations = relations
        self.max_objects: int | None = None
        self.objects: dict[str, Obj] = {}
        self._client = client
        skipped_kinds = {*_EVENT_KINDS, *excluded}
        served = {(resource.group, resource.kind): resource for resource in discovery.resources}
        self.kinds = {
            kind: resource
            for kind, resource in served.items()
            if _COLLECTED_VERBS.issubset(resource.verbs) and kind not in skipped_kinds
        }
        self._cluster_scoped = {kind for kind, resource in served.items() if not resource.namespaced}
        self._discovery_gaps = [_build_gap(gap.api_version, "", "", gap.reason) for gap in discovery.gaps]
        self._failures: dict[tuple[GroupKind, str], str] = {}
        self._object_count = 0

    @property
    def gaps(self) -> list[Obj]:
        """The API versions and kinds that could not be read, each with the reason."""
        return self._discovery_gaps + [
            _build_gap(self.kinds[kind].api_version, kind[1], namespace, reason)
            for (kind, namespace), reason in sorted(self._failures.items())
        ]

    def list_objects(self, requests: Iterable[ListRequest]) -> list[Obj]:
        # Start the largest lists first, so that the many small ones run in parallel with them.
        sorted_requests = sorted(
            (request for request in requests if request.kind in self.kinds), key=_rank_by_expected_size
        )
        results = [obj for objects in map_in_parallel(self._try_list, sorted_requests) for obj in objects]
        self.objects.update((get_uid(obj), obj) for obj in results)
        return results

    def resolve_graph(self) -> Graph:
        """Fetch the referenced objects that have not been read, then return the graph of all objects.

        A listed kind is queried again by name, because an owner may have been created after the list call.
        """
        requested_keys: set[_ObjectKey] = set()
        unread: set[GroupKind] = set()
        new_objects = list(self.objects.values())
        self.max_objects = None
        while new_objects:
            absent = self._find_absent_references(new_objects) - requested_keys
            requested_keys |= absent
            unread |= {kind for kind, _namespace, _name in absent if kind not in self.kinds}
            new_objects = self._fetch_by_name(absent)
        unread |= {kind for kind, _namespace in self._failures}
        return build_graph(self.objects.values(), self.relations, unread=unread, cluster_scoped=self._cluster_scoped)

    def _find_absent_references(self, objects: list[Obj]) -> set[_ObjectKey]:
        present = {_get_object_key(obj) for obj in self.objects.values()}
        absent = set()
        for reference in {
            reference for obj in objects for reference in iter_references(obj) if reference.uid not in self.objects
        }:
            kind = parse_group_kind(reference.api_version, reference.kind)
            object_key = (kind, "" if kind in self._cluster_scoped else reference.namespace, reference.name)
            if reference.relation in self.relations and (reference.relation == OWNED_BY or object_key not in present):
                absent.add(object_key)
        return absent

    def _fetch_by_name(self, object_keys: set[_ObjectKey]) -> list[Obj]:
        names = defaultdict(list)
        for kind, namespace, name in object_keys:
            if kind in self.kinds and not {(kind, namespace), (kind, "")} & self._failures.keys():
                names[kind, namespace].append(name)
        requests = [
            ListRequest(kind, namespace, fields)
            for (kind, namespace), object_names in names.items()
            for fields in (
                [""]
                if len(object_names) > _MAX_LOOKUPS_BY_NAME
                else [format_field_selector("metadata.name", n) for n in object_names]
            )
        ]
        results = [
            obj
            for objects in map_in_parallel(self._try_list, requests)
            for obj in objects
            if _get_object_key(obj) in object_keys
        ]
        self.objects.update((get_uid(obj), obj) for obj in results)
        return results

    def _try_list(self, request: ListRequest) -> list[Obj]:
        """Return the objects for `request`. If they cannot be listed, record a gap and return an empty list."""
        resource = self.kinds[request.kind]
        # Retry only built-in API groups. Others may depend on an unavailable aggregated server or webhook.
        is_builtin_group = "." not in resource.group
        attempts = 0
        while True:
            try:
                return self._list_resource(resource, request, retry=is_builtin_group)
            except ApiError as error:
                if isinstance(error, Unauthorized) or (is_builtin_group and isinstance(error, Transient)):
                    raise
                attempts += 1
                if error.status != 429 or attempts == _MAX_THROTTLED_ATTEMPTS:
                    self._failures[request.kind, request.namespace] = str(error)
                    return []
                self._client.sleep(error.retry_after or 1)

    def _list_resource(self, resource: ServedResource, request: ListRequest, *, retry: bool) -> list[Obj]:
        metadata_only = _RELATIONS_NEEDING_SPEC.get(request.kind, set()).isdisjoint(self.relations)
        return self._client.list(
            resource,
            request.namespace,
            fields=request.fields,
            metadata_only=metadata_only,
            transform=self._count_and_trim,
            retry=retry,
            cached=request.fields.startswith("spec.nodeName"),
        ).items

    def _count_and_trim(self, obj: Obj) -> Obj | None:
        self._object_count += 1
        if self.max_objects is not None and self._object_count > self.max_objects:
            raise GraphTooLargeError(
                f"A graph of more than {self.max_objects} objects is too large for SVG or Mermaid."
            )
        return trim_for_graph(obj) if "uid" in obj["metadata"] else None


def _get_object_key(obj: Obj) -> _ObjectKey:
    return parse_group_kind(obj["apiVersion"], obj["kind"]), get_namespace(obj), get_name(obj)


def _rank_by_expected_size(request: ListRequest) -> tuple[bool, bool]:
    return request.kind != POD, request.kind[0] not in ("", "apps")


def _build_gap(api_version: str, kind: str, namespace: str, reason: str) -> Obj:
    return {"api_version": api_version, "kind": kind, "namespace": namespace, "reason": reason}
