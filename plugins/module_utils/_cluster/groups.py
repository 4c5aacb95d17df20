"""The pods of several workloads that Services or a PDB join, such as one StatefulSet per zone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._objects import Obj, get_full_name, get_labels, get_name, get_namespace, is_deleting, is_finished
from .._selectors import format_selector, get_selector, list_requirements, matches_selector
from . import pdb_status
from .pod_labels import find_role_labels
from .services import POD_NAME_LABEL, is_headless

if TYPE_CHECKING:
    from .snapshot import Snapshot
    from .workload import Workload

_JOINING_KINDS = ("Service", pdb_status.KIND)


@dataclass(frozen=True)
class PodGroup:
    """The pods that can substitute for one pod: all its Services and PDBs select them, and they run its images."""

    subject: str = field(compare=False)  # Names the Service or PDB that joins them.
    namespace: str
    selector: Obj
    repositories: frozenset[str]

    def matches(self, pod: Obj) -> bool:
        """Return True if `pod` is a member. A pod that has not started has no known images, and counts."""
        is_selected = matches_selector(self.selector, get_labels(pod))
        return is_selected and _get_repositories(pod) in (self.repositories, frozenset())

    def list_members(self, snapshot: Snapshot) -> list[Obj]:
        """Return the members that are neither finished nor terminating."""
        pods = filter(self.matches, snapshot.list_in_namespace("Pod", self.namespace))
        return [pod for pod in pods if not (is_deleting(pod) or is_finished(pod))]


def find_group(snapshot: Snapshot, workload: Workload, pod: Obj) -> PodGroup | None:
    """Return the group of `pod`, or None if no Service or PDB joins it with other pods.

    Role labels are dropped from the selectors, so that a leader and its followers form one group.
    """
    role_labels = find_role_labels(snapshot, workload, pod)
    subjects, requirements = [], {}
    for obj in (obj for kind in _JOINING_KINDS for obj in sorted(snapshot.find_selecting(kind, pod), key=get_name)):
        terms = [term for term in list_requirements(get_selector(obj) or {}) if term["key"] not in role_labels]
        is_service = obj["kind"] == "Service"
        is_peer_discovery = is_service and is_headless(obj) and obj["spec"].get("publishNotReadyAddresses")
        is_per_pod = is_service and POD_NAME_LABEL in obj["spec"]["selector"]
        if terms and not (is_peer_discovery or is_per_pod):
            subjects.append(f"{'Service' if is_service else 'PDB'} {get_full_name(obj)}")
            requirements.update({format_selector({"matchExpressions": [term]}): term for term in terms})
    if not subjects:
        return None
    selector = {"matchExpressions": [requirements[text] for text in sorted(requirements)]}
    return PodGroup(subjects[0], get_namespace(pod), selector, _get_repositories(pod))


def _get_repositories(pod: Obj) -> frozenset[str]:
    """Return the images of `pod` without their tags and digests, which differ during an upgrade."""
    paths = (image.partition("@")[0].rpartition("/") for image, _digest in pod["derived"]["images"] if image)
    return frozenset(f"{prefix}/{name.partition(':')[0]}" for prefix, _separator, name in paths)
