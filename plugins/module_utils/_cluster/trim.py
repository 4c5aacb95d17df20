"""Trims objects to the fields that a drain reads, to save memory and to drop secret values."""

from __future__ import annotations

import hashlib
import json
import re
from functools import lru_cache

from .._kube.client import FIELD_MANAGER
from .._objects import Obj, get_nested, is_ready
from .._state.records import RECORD_ANNOTATION, RESTARTED_AT
from .cilium import AGENT_CONTAINER
from .probes import ProbeCoverage, get_probe_coverage
from .volumes import DISKS, NETWORK_FILESYSTEMS

_METADATA_KEYS = (
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "labels",
    "ownerReferences",
    "finalizers",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_POD_SPEC_KEYS = (
    "nodeName",
    "hostNetwork",
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priority",
    "preemptionPolicy",
    "restartPolicy",
    "readinessGates",
    "overhead",
    "resourceClaims",
    "resources",
)
_CONDITION_KEYS = ("type", "status", "reason", "message", "lastTransitionTime")
# A preStop hook counts only if its first command is sleep. An earlier command might stop the server.
_SLEEP_PATTERN = re.compile(
    r"(?:\S*sh\s+(?:-\w+\s+)+)?\s*(?:exec\s+)?(?:\S*/)?sleep\s+(\d{1,6}(?:\.\d+)?)([sm]?)(?:$|[\s;&])"
)
_DATA_VOLUMES = frozenset(("emptyDir", "ephemeral", "hostPath", "persistentVolumeClaim", *DISKS, *NETWORK_FILESYSTEMS))
_MAX_ANNOTATION_LENGTH = 256
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def trim_object(obj: Obj) -> Obj:
    """Return `obj` with only the fields that a drain reads. `derived` holds facts computed from the removed fields."""
    if "derived" in obj:
        return obj
    metadata = _select_keys(obj["metadata"], _METADATA_KEYS)
    metadata["annotations"] = {
        key: value
        for key, value in (obj["metadata"].get("annotations") or {}).items()
        if key == RECORD_ANNOTATION
        or (len(value) <= _MAX_ANNOTATION_LENGTH and not key.endswith("last-applied-configuration"))
    }
    trimmed = {**obj, "metadata": metadata, "derived": {}}
    if obj["kind"] == "Pod":
        trimmed.update(_trim_pod(obj))
    elif obj["kind"] == "Node":
        trimmed["status"] = _select_keys(obj.get("status", {}), ("allocatable", "conditions", "addresses", "nodeInfo"))
        owners = _find_owning_entries(obj, "f:spec", "f:unschedulable")
        trimmed["derived"] = {"we_set_cordon": all(entry.get("manager") == FIELD_MANAGER for entry in owners)}
    elif "template" in obj.get("spec", ()):
        trimmed["spec"] = {key: value for key, value in obj["spec"].items() if key != "template"}
        trimmed["derived"] = _derive_template_facts(obj)
    return trimmed


def _select_keys(source: Obj, keys: tuple[str, ...]) -> Obj:
    return {key: source[key] for key in keys if key in source}


def _find_owning_entries(obj: Obj, *path: str) -> list[Obj]:
    entries = obj["metadata"].get("managedFields") or []
    return [entry for entry in entries if get_nested(entry, "fieldsV1", *path) is not None]


def _is_applied(obj: Obj, *path: str) -> bool:
    """Return True if a server-side apply owns the field at `path`, so that changing it would cause a conflict."""
    return any(entry.get("operation") == "Apply" for entry in _find_owning_entries(obj, *path))


def _derive_template_facts(controller: Obj) -> Obj:
    template = controller["spec"]["template"]
    facts = {
        "pinned_to": get_nested(template, "spec", "nodeName"),
        "volume_names": tuple(volume["name"] for volume in get_nested(template, "spec", "volumes", default=())),
    }
    if controller["kind"] != "ReplicaSet":
        facts["template_labels"] = get_nested(template, "metadata", "labels")
    if controller["kind"] == "DaemonSet":
        containers = get_nested(template, "spec", "containers", default=())
        facts["cilium_image"] = next(
            (container.get("image") for container in containers if container.get("name") == AGENT_CONTAINER), None
        )
    if controller["kind"] != "Deployment":
        return facts
    annotations = dict(get_nested(template, "metadata", "annotations", default={}))
    restarted_at = annotations.pop(RESTARTED_AT, None)
    template_json = json.dumps([annotations, facts["template_labels"], template["spec"]], sort_keys=True)
    return {
        **facts,
        "restarted_at": restarted_at,
        "template": hashlib.sha256(template_json.encode()).hexdigest(),
        "restart_is_applied": _is_applied(
            controller, "f:spec", "f:template", "f:metadata", "f:annotations", f"f:{RESTARTED_AT}"
        ),
        "min_ready_is_stated": _is_min_ready_stated(controller),
    }


def _is_min_ready_stated(deployment: Obj) -> bool:
    """Return True if a manifest sets minReadySeconds. The API omits a 0, which then shows only in the metadata."""
    managers = {entry.get("manager") for entry in _find_owning_entries(deployment, "f:spec", "f:minReadySeconds")}
    last_applied = get_nested(deployment, "metadata", "annotations", _LAST_APPLIED, default="")
    return bool(managers - {FIELD_MANAGER}) or '"minReadySeconds":' in last_applied


def _parse_pre_stop_seconds(container: Obj) -> float:
    hook = get_nested(container, "lifecycle", "preStop")
    if hook is None:
        return 0
    match = _SLEEP_PATTERN.match(" ".join(get_nested(hook, "exec", "command", default=())))
    return (
        float(match[1]) * (60 if match[2] == "m" else 1) if match else get_nested(hook, "sleep", "seconds", default=0)
    )


def _trim_container(container: Obj, data_volumes: set[str]) -> Obj:
    trimmed = _select_keys(container, ("resources", "restartPolicy"))
    if ports := [port for port in container.get("ports", ()) if port.get("hostPort")]:
        trimmed["ports"] = ports
    if data_volumes:
        mounts = (*container.get("volumeMounts", ()), *container.get("volumeDevices", ()))
        trimmed["volumeMounts"] = [mount for mount in mounts if mount["name"] in data_volumes]
    return trimmed


def _trim_pod(pod: Obj) -> Obj:
    full_spec, status = pod["spec"], pod.get("status", {})
    spec = _select_keys(full_spec, _POD_SPEC_KEYS)
    if volumes := [volume for volume in full_spec.get("volumes", ()) if not _DATA_VOLUMES.isdisjoint(volume)]:
        spec["volumes"] = volumes
    data_volumes = {volume["name"] for volume in volumes}
    for group in ("initContainers", "containers"):
        if group in full_spec:
            spec[group] = [_trim_container(container, data_volumes) for container in full_spec[group]]
    conditions = [
        _select_keys(condition, _CONDITION_KEYS)
        for condition in status.get("conditions", ())
        if condition["status"] != "True" or condition["type"] in ("Ready", "DisruptionTarget")
    ]
    status_keys = ("phase", "startTime", "nominatedNodeName")
    problem_keys = () if is_ready(pod) else ("containerStatuses", "initContainerStatuses", "reason", "message")
    images = {container.get("name"): container.get("image") for container in full_spec["containers"]}
    derived = _get_shared_pod_facts(
        min(*map(_parse_pre_stop_seconds, full_spec["containers"]), full_spec.get("terminationGracePeriodSeconds", 30)),
        get_probe_coverage(pod),
        tuple((images.get(entry["name"]), entry.get("imageID")) for entry in status.get("containerStatuses", ())),
    )
    return {
        "spec": spec,
        "status": {**_select_keys(status, (*status_keys, *problem_keys)), "conditions": conditions},
        "derived": derived,
    }


@lru_cache(maxsize=4096)
def _get_shared_pod_facts(pre_stop_seconds: float, probes: ProbeCoverage, images: tuple[tuple[str, str], ...]) -> Obj:
    """Return one shared dict for all pods with equal facts, to save memory. It must not be modified."""
    return {"pre_stop_seconds": pre_stop_seconds, "probes": probes, "images": images}
