"""Records the Kubernetes Events that `kubectl describe` shows for a Deployment or a Node."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from .._clock import format_current_time
from .._errors import MaintenanceError
from .._kube.client import FIELD_MANAGER
from .._kube.errors import Conflict
from .._kube.resources import EVENTS
from .._secrets import mask_secrets
from .event_log import EventLog, EventType

if TYPE_CHECKING:
    from .._cluster.workload import Workload
    from .._kube.client import Client
    from .._objects import Obj

_DEPLOYMENT_EVENTS = {
    EventType.SURGE_STARTED: ("Normal", "GracefulDrainTriggered"),
    EventType.SURGE_READY: ("Normal", "GracefulDrainCompleted"),
    EventType.SURGE_FAILED: ("Warning", "GracefulDrainTimeout"),
}
_NODE_EVENTS = {
    EventType.CORDONED: ("Normal", "GracefulMaintenanceStarted"),
    EventType.RESTORED: ("Normal", "GracefulMaintenanceEnded"),
    EventType.FAILED: ("Warning", "GracefulMaintenanceFailed"),
}
_POST_TIMEOUT_SECONDS = 10


class EventRecorder:
    """Posts Events in a thread pool, so that they never delay a drain. `close` waits for the pending ones."""

    def __init__(self, client: Client, event_log: EventLog, run_description: str) -> None:
        self._client, self._event_log, self._run_description = client, event_log, mask_secrets(run_description)
        self._pool = ThreadPoolExecutor(4)
        self._deadline = float("inf")
        event_log.listeners.append(self._handle_event)

    def close(self) -> None:
        self._event_log.listeners.remove(self._handle_event)
        self._deadline = time.monotonic() + _POST_TIMEOUT_SECONDS
        self._pool.shutdown()

    def _handle_event(self, event: Obj, workload: Workload | None) -> None:
        node = event.get("node")
        if workload and workload.deployment and event["type"] in _DEPLOYMENT_EVENTS:
            involved_object = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": workload.namespace}
            involved_object.update(name=workload.name, uid=workload.uid)
            self._pool.submit(
                self._post_event,
                involved_object,
                *_DEPLOYMENT_EVENTS[event["type"]],
                f"Draining {node}: {event['message']}",
            )
        elif node and not workload and event["type"] in _NODE_EVENTS and not event.get("refused"):
            # `kubectl describe node` matches Events whose UID is the node name, as in the kubelet's Events.
            involved_object = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node}
            self._pool.submit(
                self._post_event,
                involved_object,
                *_NODE_EVENTS[event["type"]],
                f"{self._run_description}: {event['message']}",
            )

    def _post_event(self, involved_object: dict[str, str], severity: str, reason: str, message: str) -> None:
        body = {
            "metadata": {
                "namespace": involved_object.get("namespace", "default"),
                "name": f"{involved_object['name'][:200]}.{time.time_ns():x}",
            },
            "involvedObject": involved_object,
            "type": severity,
            "reason": reason,
            "message": message[:1000],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": format_current_time("seconds"),
            "lastTimestamp": format_current_time("seconds"),
            "count": 1,
        }
        try:
            self._client.with_deadline(min(time.monotonic() + _POST_TIMEOUT_SECONDS, self._deadline)).create(
                EVENTS, body
            )
        except Conflict:
            pass  # An earlier attempt created the Event, but its response was lost.
        except MaintenanceError as error:
            self._event_log.warn(f"{involved_object['name']}: the Event {reason} was not recorded: {error}")
