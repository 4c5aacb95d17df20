"""Gates: conditions on cluster resources or Prometheus queries that must pass before the next batch."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...module_utils._errors import MaintenanceError
from ...module_utils._inputs import parse_timeout
from ...module_utils._kube.access import Permission, build_permissions
from ...module_utils._kube.discovery import discover_resources
from ...module_utils._kube.watcher import Query, wait_for_objects
from ...module_utils._objects import Obj, get_full_name
from ...module_utils._text import format_truncated_list
from .prometheus import PrometheusGate

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ...module_utils._events.event_log import EventLog
    from ...module_utils._kube.client import Client

GATE_OPTIONS: Obj = {
    "api_version": {"type": "str"},
    "kind": {"type": "str"},
    "namespace": {"type": "str"},
    "name": {"type": "str"},
    "label_selectors": {"type": "list", "elements": "str", "default": []},
    "condition": {"type": "str"},
    "prometheus": {"type": "str"},
    "query": {"type": "str"},
    "bearer_token": {"type": "str"},
    "headers": {"type": "dict"},
    "ca_cert": {"type": "path"},
    "timeout": {"type": "raw", "default": "10m"},
}


@dataclass(frozen=True)
class ResourceGate:
    """A gate that passes if at least one object matches and `condition` is true for each."""

    api_version: str | None
    kind: str
    namespace: str | None
    name: str | None
    labels: str
    condition: str
    timeout: float

    def get_wait_reason(self, objects: list[Obj]) -> str:
        """Return why the gate fails for `objects`, or "" if it passes."""
        import jmespath

        chosen = [obj for obj in objects if self.name in (None, obj["metadata"]["name"])]
        gate_error = []
        for obj in chosen:
            try:
                value = jmespath.search(self.condition, obj)
            except jmespath.exceptions.JMESPathTypeError:
                value = None  # A field that is not there yet.
            except jmespath.exceptions.JMESPathError as error:
                raise MaintenanceError(f"gates: cannot evaluate {self.condition!r}: {error}") from None
            if not isinstance(value, (bool, type(None))):
                raise MaintenanceError(
                    f"gates: {self.condition!r} must give true or false. Compare it, like status.phase == 'Ready'."
                )
            if not value:
                gate_error.append(get_full_name(obj))
        if not chosen:
            return f"the gate on {self.kind} {self.name or self.labels}".rstrip() + ": there is no such object"
        return f"the gate on {self.kind} {format_truncated_list(gate_error)}: {self.condition}" if gate_error else ""


Gate = ResourceGate | PrometheusGate
_RESOURCE_GATE_KEYS = ("kind", "condition", "api_version", "namespace", "name", "label_selectors")
_PROMETHEUS_GATE_KEYS = ("prometheus", "query", "bearer_token", "headers", "ca_cert")
_POLL_SECONDS = 2


def parse_gate(entry: Obj) -> Gate:
    import jmespath

    seconds = parse_timeout("gates: timeout", entry["timeout"])
    gate_keys, other_keys = (
        (_PROMETHEUS_GATE_KEYS, _RESOURCE_GATE_KEYS)
        if entry["prometheus"] or entry["query"]
        else (_RESOURCE_GATE_KEYS, _PROMETHEUS_GATE_KEYS)
    )
    if not all(entry[key] for key in gate_keys[:2]) or any(entry[key] for key in other_keys):
        raise MaintenanceError(
            "gates: a gate has either kind and condition, or prometheus and query, with their own options."
        )
    if gate_keys is _PROMETHEUS_GATE_KEYS:
        if entry["ca_cert"] and not os.path.isfile(entry["ca_cert"]):
            raise MaintenanceError("gates: ca_cert must be the path of a file, and there is no such file.")
        headers = {
            name: "" if value is None else str(value).strip() for name, value in (entry["headers"] or {}).items()
        }
        url, query = entry["prometheus"].strip(), entry["query"].strip()
        return PrometheusGate(url, query, entry["bearer_token"], entry["ca_cert"], seconds, headers)
    try:
        jmespath.compile(entry["condition"])
    except jmespath.exceptions.JMESPathError as error:
        raise MaintenanceError(f"gates: {entry['condition']!r} is not a JMESPath expression: {error}") from None
    labels = ",".join(entry["label_selectors"])
    return ResourceGate(
        entry["api_version"], entry["kind"], entry["namespace"], entry["name"], labels, entry["condition"], seconds
    )


def _build_queries(client: Client, gates: Sequence[Gate]) -> dict[ResourceGate, Query]:
    resource_gates = [gate for gate in gates if isinstance(gate, ResourceGate)]
    if not resource_gates:
        return {}
    kinds = discover_resources(client)
    return {
        gate: Query(
            kinds.resolve(gate.kind, gate.api_version),
            gate.namespace,
            gate.labels,
            f"metadata.name={gate.name}" if gate.name else "",
        )
        for gate in resource_gates
    }


def list_gate_permissions(client: Client, gates: Sequence[Gate]) -> list[Permission]:
    queries = _build_queries(client, gates).values()
    return [
        p for query in queries for p in build_permissions("list watch", query.resource, namespace=query.namespace or "")
    ]


def find_failing_gate(client: Client, gates: Sequence[Gate]) -> str:
    """Return the wait reason of the first failing gate, or "" if all `gates` pass."""
    queries = _build_queries(client, gates)

    def get_wait_reason(gate: Gate) -> str:
        if isinstance(gate, PrometheusGate):
            return gate.get_wait_reason()
        query = queries[gate]
        return gate.get_wait_reason(
            client.list(query.resource, query.namespace, labels=query.labels, fields=query.fields).items
        )

    return next(filter(None, map(get_wait_reason, gates)), "")


def wait_for_gates(
    client: Client, event_log: EventLog, gates: Sequence[Gate], must_stop: Callable[[], bool] = lambda: False
) -> None:
    """Wait until each of `gates` is open, or `must_stop` returns True. Raise once a gate's timeout has expired."""
    queries = _build_queries(client, gates)
    for gate in gates:

        def get_wait_reason(*objects: list[Obj], gate: Gate = gate) -> str:
            return "" if must_stop() else event_log.wrap_wait_reason(gate.get_wait_reason)(*objects)

        deadline = time.monotonic() + gate.timeout
        if isinstance(gate, ResourceGate):
            gate_error = wait_for_objects(client, [queries[gate]], get_wait_reason, deadline)
        else:
            while (gate_error := get_wait_reason()) and time.monotonic() < deadline:
                client.sleep(min(_POLL_SECONDS, deadline - time.monotonic()))
        if gate_error:
            raise MaintenanceError(f"gates: timeout={gate.timeout:g}s expired while waiting for {gate_error}")
