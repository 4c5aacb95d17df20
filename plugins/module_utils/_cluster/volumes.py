"""Classifies a pod's volumes by whether their data survives a move and whether two pods can share them."""

from __future__ import annotations

import re
from posixpath import normpath
from typing import TYPE_CHECKING

from .._inputs import parse_names
from .._objects import (
    Obj,
    get_annotations,
    get_claim_names,
    get_controller_ref,
    get_labels,
    get_name,
    get_namespace,
    get_nested,
)
from .snapshot import get_owner_ref
from .workload import is_built_in

if TYPE_CHECKING:
    from .snapshot import Snapshot

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
NETWORK_FILESYSTEMS = ("nfs", "cephfs", "glusterfs", "azureFile")
DISKS = (
    *("awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "portworxVolume", "rbd"),
    "vsphereVolume",
)
_NEVER_ATTACHED = (*NETWORK_FILESYSTEMS, "hostPath", "local")
# The temporary, runtime and cache directories of the Filesystem Hierarchy Standard, and a user's XDG cache.
_SCRATCH_PATH = re.compile(r"(/tmp|/run|/dev/shm|/var/(tmp|run|lock|cache)|(/.*)?/\.cache)(/|$)")
_NON_DATA_HOST_PATH_TYPES = ("Socket", "CharDevice", "BlockDevice")


def _list_mounts(pod: Obj, volume: str) -> list[Obj]:
    """Return the mounts of `volume` in the containers and sidecars of `pod`.

    Other init containers are ignored, because they run again in the replacement.
    """
    sidecars = (init for init in pod["spec"].get("initContainers", ()) if init.get("restartPolicy") == "Always")
    containers = (*sidecars, *pod["spec"]["containers"])
    return [mount for container in containers for mount in container.get("volumeMounts", ()) if mount["name"] == volume]


def list_writable_paths(pod: Obj, volume: str) -> list[str]:
    mounts = (mount for mount in _list_mounts(pod, volume) if not mount.get("readOnly"))
    return sorted({normpath("/" + mount.get("mountPath", "").lstrip("/")) for mount in mounts})


def _was_injected(snapshot: Snapshot, pod: Obj, volume: str) -> bool:
    """Return True if `volume` is missing from the template that `pod` was created from."""
    owner = get_owner_ref(pod)
    controller = (
        snapshot.get(owner["kind"], get_namespace(pod), owner["name"]) if owner and is_built_in(owner) else None
    )
    if controller is None:
        return False
    if controller["kind"] == "StatefulSet":
        is_same_template = get_labels(pod).get("controller-revision-hash") == get_nested(
            controller, "status", "updateRevision"
        )
    else:  # The template of a Job, or of a ReplicaSet that has a controller, does not change.
        is_same_template = controller["kind"] == "Job" or get_controller_ref(controller) is not None
    return is_same_template and volume not in controller["derived"]["volume_names"]


def find_scratch_reason(snapshot: Snapshot, pod: Obj, volume: Obj) -> str:
    """Return why the emptyDir `volume` holds only temporary data, or "" if it may hold real data."""
    name, annotations, paths = volume["name"], get_annotations(pod), list_writable_paths(pod, volume["name"])
    if str(get_nested(volume, "emptyDir", "medium")).startswith(("Memory", "HugePages")):
        return "in memory"
    if not paths:
        return "mounted read-only" if _list_mounts(pod, name) else "mounted by no running container"
    if all(_SCRATCH_PATH.match(path) for path in paths):
        return f"at {', '.join(paths)}"
    if annotations.get(SAFE_TO_EVICT) == "true" or name in parse_names(
        annotations.get(f"{SAFE_TO_EVICT}-local-volumes")
    ):
        return "declared safe to evict"
    return "injected into the pod" if _was_injected(snapshot, pod, name) else ""


def find_pod_lifetime_volumes(snapshot: Snapshot, pod: Obj) -> dict[str, str]:
    """Map each volume that is deleted with `pod` to the reason why it is scratch space, or to "" if it holds data."""
    return {
        volume["name"]: find_scratch_reason(snapshot, pod, volume) if "emptyDir" in volume else ""
        for volume in pod["spec"].get("volumes", ())
        if "emptyDir" in volume or "ephemeral" in volume
    }


def _list_writable_volumes(pod: Obj) -> list[Obj]:
    if not pod["spec"].get("volumes"):
        return []
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    writable_names = {
        mount["name"]
        for container in containers
        for mount in container.get("volumeMounts", ())
        if not mount.get("readOnly")
    }
    volumes = pod["spec"].get("volumes", ())
    return [
        volume
        for volume in volumes
        if volume["name"] in writable_names and not any(get_nested(source, "readOnly") for source in volume.values())
    ]


def list_writable_claims(pod: Obj) -> list[str]:
    return get_claim_names({"spec": {"volumes": _list_writable_volumes(pod)}})


def list_inline_volumes(pod: Obj, sources: tuple[str, ...]) -> list[str]:
    """Describe the writable volumes of `pod` that have a type in `sources` and are defined without a PVC."""
    return [
        f"{source} volume {volume['name']}"
        for volume in _list_writable_volumes(pod)
        for source in sources
        if source in volume
    ]


def list_shared_volumes(pod: Obj) -> list[str]:
    """Describe the volumes that both `pod` and a second copy on another node would write to."""
    return [f"PVC {claim}" for claim in list_writable_claims(pod)] + list_inline_volumes(pod, NETWORK_FILESYSTEMS)


def list_bound_volumes(snapshot: Snapshot, pod: Obj) -> list[tuple[Obj, Obj | None]]:
    """Return each PVC of `pod` with its PersistentVolume."""
    claims = (snapshot.get("PersistentVolumeClaim", get_namespace(pod), name) for name in get_claim_names(pod))
    return [
        (claim, snapshot.get("PersistentVolume", "", claim["spec"].get("volumeName", ""))) for claim in claims if claim
    ]


def find_writable_host_paths(snapshot: Snapshot, pod: Obj) -> dict[str, str]:
    """Return the hostPath directories that `pod` writes to, by volume name. Their data stays on the node."""
    unpinned_host_paths = {
        get_name(claim): get_nested(volume, "spec", "hostPath")
        for claim, volume in list_bound_volumes(snapshot, pod)
        if not get_nested(volume, "spec", "nodeAffinity")
    }
    sources = {
        volume["name"]: volume.get("hostPath")
        or unpinned_host_paths.get(get_nested(volume, "persistentVolumeClaim", "claimName"))
        for volume in _list_writable_volumes(pod)
    }
    return {
        name: source["path"]
        for name, source in sources.items()
        if source and source.get("type") not in _NON_DATA_HOST_PATH_TYPES
    }


def needs_attachment(snapshot: Snapshot, volume: Obj | None) -> bool:
    if driver := get_nested(volume, "spec", "csi", "driver"):
        drivers = {get_name(csi_driver): csi_driver for csi_driver in snapshot.list_in_namespace("CSIDriver", "")}
        return bool(get_nested(drivers.get(driver), "spec", "attachRequired", default=True))
    return volume is None or not any(source in volume["spec"] for source in _NEVER_ATTACHED)
