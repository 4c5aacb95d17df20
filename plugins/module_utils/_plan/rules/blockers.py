"""The blockers that apply to a pod regardless of the method that would move it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._clock import parse_timestamp
from ..._cluster import pdb_status, volumes
from ..._cluster.pdb_status import describe_pdb, get_limit_field
from ..._errors import MaintenanceError
from ..._inputs import parse_duration
from ..._objects import Obj, get_annotations, get_full_name, get_name, get_nested
from ..._state.records import STRATEGY_ANNOTATION
from ..._text import format_count
from .. import remediations
from ..decision import Blocker
from ..policy import STRATEGIES, Consent
from .live_migration import is_live_migrated

if TYPE_CHECKING:
    from .pod_context import PodContext

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_DISRUPT_WARNING = f"allow_downtime overrides its annotation {_DO_NOT_DISRUPT}"


def find_blockers(pod_context: PodContext) -> list[Blocker]:
    rules = (
        _find_invalid_strategy_blocker,
        _find_do_not_disrupt_blocker,
        _find_no_controller_blocker,
        _find_local_data_blocker,
        _find_host_path_blocker,
        _find_overlapping_pdbs_blocker,
    )
    return [blocker for rule in rules if (blocker := rule(pod_context))]


def _find_invalid_strategy_blocker(pod_context: PodContext) -> Blocker | None:
    if pod_context.chosen_strategy in STRATEGIES:
        return None
    reason = (
        f"its annotation {STRATEGY_ANNOTATION} is {pod_context.chosen_strategy!r}, "
        f"not one of auto, restart, handoff and evict"
    )
    annotated_object = pod_context.strategy_source
    return Blocker(
        reason,
        remediations.format_annotate_command(annotated_object, "auto"),
        annotated_object,
        (("metadata", "annotations", STRATEGY_ANNOTATION),),
    )


def _is_protected(pod: Obj, now: float) -> bool:
    """Return True if the do-not-disrupt annotation of `pod` is in effect at `now`.

    As in Karpenter, the value is "true" or a duration from the pod's start. Any other value is ignored.
    """
    value = get_annotations(pod).get(_DO_NOT_DISRUPT, "")
    if value == "true" or not value.endswith(("s", "m", "h")):
        return value == "true"
    try:
        seconds = parse_duration(_DO_NOT_DISRUPT, value, max_seconds=float("inf"))
    except MaintenanceError:
        return False
    start_time = get_nested(pod, "status", "startTime")
    return seconds > 0 and (start_time is None or now < parse_timestamp(start_time) + seconds)


def _find_do_not_disrupt_blocker(pod_context: PodContext) -> Blocker | None:
    if not _is_protected(pod_context.pod, pod_context.snapshot.now):
        return None
    if pod_context.use_consent(Consent.DOWNTIME):
        pod_context.warnings.append(DO_NOT_DISRUPT_WARNING)
        return None
    blocker = pod_context.build_pod_blocker(
        f"it has the annotation {_DO_NOT_DISRUPT}, which allow_downtime overrides",
        ("metadata", "annotations", _DO_NOT_DISRUPT),
    )
    return pod_context.attach_consents(blocker, Consent.DOWNTIME)


def _find_no_controller_blocker(pod_context: PodContext) -> Blocker | None:
    if pod_context.workload.kind != "Pod" or pod_context.use_consent(Consent.FORCE):
        return None
    blocker = Blocker("it has no controller to recreate it", obj=pod_context.pod, paths=(("metadata", "name"),))
    return pod_context.attach_consents(blocker, Consent.FORCE)


def _find_local_data_blocker(pod_context: PodContext) -> Blocker | None:
    scratch_reasons = volumes.find_pod_lifetime_volumes(pod_context.snapshot, pod_context.pod)
    data_volumes = [name for name, scratch_reason in scratch_reasons.items() if not scratch_reason]
    if not data_volumes or is_live_migrated(pod_context) or pod_context.use_consent(Consent.EMPTYDIR):
        return None
    descriptions = (
        " at ".join([name, *volumes.list_writable_paths(pod_context.pod, name)[:1]]) for name in data_volumes
    )
    reason = f"the data in its emptyDir or ephemeral volume {', '.join(descriptions)} would be lost"
    blocker = pod_context.build_pod_blocker(reason, *(("spec", "volumes", name) for name in data_volumes))
    return pod_context.attach_consents(blocker, Consent.EMPTYDIR)


def _find_host_path_blocker(pod_context: PodContext) -> Blocker | None:
    paths = (
        volumes.find_writable_host_paths(pod_context.snapshot, pod_context.pod)
        if pod_context.pod["spec"].get("volumes")
        else {}
    )
    if not paths or pod_context.use_consent(Consent.HOSTPATH):
        return None
    reason = f"the data in its hostPath {', '.join(paths.values())} would stay on the node"
    blocker = pod_context.build_pod_blocker(reason, *(("spec", "volumes", name) for name in paths))
    return pod_context.attach_consents(blocker, Consent.HOSTPATH)


def _find_overlapping_pdbs_blocker(pod_context: PodContext) -> Blocker | None:
    if len(pod_context.pdbs) < 2:
        return None
    pdb_names = " and ".join(sorted(map(get_full_name, pod_context.pdbs)))
    reason = (
        f"{format_count(len(pod_context.pdbs), 'PDB')} select it "
        f"({pdb_names}), and the Eviction API rejects a pod with more than one"
    )

    def rank_pdb(pdb: Obj) -> tuple[bool, int, str]:
        """Rank highest the PDB to keep: an operator's, else the widest, which may be the only PDB of other pods."""
        is_owned = bool(pdb["metadata"].get("ownerReferences"))
        return is_owned, get_nested(pdb, "status", "expectedPods", default=0), get_name(pdb)

    *redundant_pdbs, kept_pdb = sorted(pod_context.pdbs, key=rank_pdb)
    blocker = Blocker(reason, obj=redundant_pdbs[0], paths=(("spec", "selector"),))
    if any(pdb_status.find_managing_operator(pdb, pod_context.pod) for pdb in redundant_pdbs):
        return blocker
    blocker = Blocker(
        reason,
        remediations.format_kubectl_command("delete", redundant_pdbs[0], *map(get_name, redundant_pdbs[1:])),
        blocker.obj,
        blocker.paths,
    )
    managing_operator = pdb_status.find_managing_operator(kept_pdb, pod_context.pod)
    return blocker if managing_operator else pod_context.attach_consents(blocker, Consent.BYPASS_PDB)


def build_pdb_blocker(pdb: Obj, reason: str, remediation: str) -> Blocker:
    return Blocker(f"{describe_pdb(pdb)} {reason}", remediation, pdb, (("spec", get_limit_field(pdb)),))
