"""Drives the drain logic without a cluster: a test sets the objects and the time, and checks the requests."""

from dataclasses import replace
from pathlib import Path

from plugins.module_utils._clock import format_timestamp
from plugins.module_utils._cluster.trim import trim_object
from plugins.module_utils._context import Context
from plugins.module_utils._drain.reconciler import DrainReconciler
from plugins.module_utils._drain.requests import Patch
from plugins.module_utils._drain.state import DrainState, Limits
from plugins.module_utils._events.event_log import EventLog
from plugins.module_utils._objects import is_ready
from plugins.module_utils._plan.planner import plan_drain
from tests.lab.api import merge_recursively
from tests.unit.plan_samples import DRAINED_NODE, build_object, build_policy, build_snapshot

EPOCH = 1_800_000_000


def build_ready_status(since=0, status="True"):
    condition = {"type": "Ready", "status": status, "lastTransitionTime": format_timestamp(EPOCH + since)}
    return {"phase": "Running", "conditions": [condition]}


class DrainScript:
    """A drain of the cordoned node-1. Objects are addressed by name: a workload's pods are web-0, web-1 and so on."""

    def __init__(self, *objects, limits=None, **options):
        self.objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
        self.event_log = EventLog(Context(check_mode=False, temp_directory=Path()))
        snapshot, policy = build_snapshot(objects), build_policy(**options)
        snapshot.now = EPOCH
        self.state = DrainState(snapshot, policy, limits or Limits(), self.event_log, frozenset([DRAINED_NODE]))
        self.state.is_cordoned, self.state.cluster_time = True, lambda: snapshot.now
        self.has_endpoint_controller = True
        self.pending_requests = []
        self._update_endpoints()
        self._states, self._reconcilers = [self.state], []
        self.reconciler = DrainReconciler(self.state, self._reconcilers)
        self._reconcilers.append(self.reconciler)
        self.reconciler.add_decisions(self.reconciler.filter_unassigned(plan_drain(snapshot, policy, [[DRAINED_NODE]])))

    def add_concurrent_drain(self, node):
        """Drain `node` too, with a reconciler of its own, as a sliding window does."""
        state = replace(self.state, draining_nodes=frozenset([node]), outbox=[])
        reconciler = DrainReconciler(state, self._reconcilers)
        reconciler.add_decisions(reconciler.filter_unassigned(plan_drain(state.snapshot, state.policy, [[node]])))
        self._states.append(state)
        self._reconcilers.append(reconciler)

    def get_pod(self, name):
        return self.objects["Pod", name]

    def put_object(self, obj):
        self.objects[obj["kind"], obj["metadata"]["name"]] = obj
        self.state.snapshot.put(trim_object(obj))
        self._update_endpoints()

    def add_pod(self, name, like, on="node-2", status=None):
        """Add a replacement, copied from a pod's initial state. By default it has just become Ready."""
        is_recreated = name == like["metadata"]["name"]  # A StatefulSet reuses the name.
        identity = {"name": name, "uid": f"Pod/{name}/recreated" if is_recreated else f"Pod/{name}"}
        changes = {
            "metadata": identity,
            "spec": {"nodeName": on},
            "status": status or build_ready_status(self.state.now),
        }
        self.put_object(merge_recursively(like, changes))

    def set_status(self, name, status):
        self.put_object({**self.get_pod(name), "status": status})

    def remove_pod(self, name):
        self.state.snapshot.remove(self.objects.pop(("Pod", name)))
        self._update_endpoints()

    def advance_time(self, seconds=0):
        """Advance the clock, and return descriptions of the new requests."""
        self.state.now += seconds
        self.state.snapshot.now = EPOCH + self.state.now
        new = []
        for state, reconciler in zip(self._states, self._reconcilers, strict=True):
            state.now = self.state.now
            reconciler.reconcile()
            new += state.pop_requests()
        self.pending_requests += new
        return sorted(map(describe_request, new))

    def complete_request(self, description, error=None):
        """Complete a request. A successful patch is applied immediately; the test simulates any other effect."""
        request = next(request for request in self.pending_requests if describe_request(request) == description)
        self.pending_requests.remove(request)
        request.is_complete, request.error = True, error
        if isinstance(request, Patch) and not error:
            request.result = self._apply_patch(request)
            self.put_object(request.result)

    def run(self, seconds=0):
        """Advance the clock, complete requests until none is pending, and return them all."""
        granted = [*map(describe_request, self.pending_requests), *self.advance_time(seconds)]
        for _ in range(4):
            for request in list(self.pending_requests):
                self.complete_request(describe_request(request))
            granted += self.advance_time()
        return granted

    def list_messages(self, kind):
        return [event["message"] for event in self.event_log.events if event["type"] == kind]

    def _apply_patch(self, request):
        kind, name = request.obj["kind"], request.obj["metadata"]["name"]
        obj = self.objects.get((kind, name), request.obj)
        patch = request.change(obj) or {}
        if request.subresource:
            changed = merge_recursively(obj["status"]["conditions"][0], patch["status"]["conditions"][0])
            return merge_recursively(obj, {"status": {"conditions": [changed]}})
        generation = {"metadata": {"generation": obj["metadata"]["generation"] + (kind == "Deployment")}}
        return merge_recursively(merge_recursively(obj, patch), generation)

    def _update_endpoints(self):
        for (kind, name), service in self.objects.items() if self.has_endpoint_controller else ():
            if kind == "Service":
                publishes_all = service["spec"].get("publishNotReadyAddresses", False)
                endpoints = [
                    {
                        "targetRef": {"uid": pod["metadata"]["uid"]},
                        "conditions": {"ready": publishes_all or is_ready(pod)},
                    }
                    for (other_kind, _name), pod in self.objects.items()
                    if other_kind == "Pod" and service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
                ]
                endpoint_slice = build_object("EndpointSlice", name, {}, labels={"kubernetes.io/service-name": name})
                self.state.snapshot.put(trim_object({**endpoint_slice, "endpoints": endpoints}))


def describe_request(request):
    """Describe a request, such as "mark_not_ready web-0", "patch web" or "Evict web-0"."""
    if isinstance(request, Patch):
        verb = request.change.__name__ if request.subresource else "patch"
        return f"{verb} {request.obj['metadata']['name']}"
    return f"{type(request).__name__} {request.pod['metadata']['name']}"
