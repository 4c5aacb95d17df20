"""The input of the rules: one pod, its batch, and the derived facts that several rules share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..._cluster import leaders, pdb_status
from ..._cluster.balancer_targets import requires_target_node
from ..._cluster.snapshot import AUTOSCALER
from ..._cluster.volumes import list_bound_volumes
from ..._cluster.workload import is_run_to_completion
from ..._inputs import matches_any
from ..._objects import Obj, get_annotations, get_labels, get_nested, get_node_name, is_healthy
from ..._selectors import get_selector, matches_selector
from ..._state.records import STRATEGY_ANNOTATION, get_active_handoff
from .. import remediations
from ..decision import Blocker, Decision, Path, Verdict
from ..policy import Consent, Policy, Strategy
from ..scheduling.cluster_index import EXCLUDED_FROM_BALANCER
from ..scheduling.node_filters import REQUIRED
from .devices import find_node_bound_claim

if TYPE_CHECKING:
    from collections.abc import Collection

    from ..._cluster.snapshot import Snapshot
    from ..._cluster.workload import Workload
    from ..scheduling.simulator import SchedulingSimulator
    from .siblings import Siblings

HOSTNAME = "kubernetes.io/hostname"
# The consents that can also be granted by an annotation on the workload or on its pods.
_CONSENT_ANNOTATIONS = {
    Consent.EMPTYDIR: "graceful-drain/delete-emptydir-data",
    Consent.HOSTPATH: "graceful-drain/abandon-hostpath-data",
}


def find_excluding_option(policy: Policy, pod: Obj) -> str:
    """Return the name of the option that excludes `pod` from the drain, or "" if none does."""
    if not (policy.pod_selector or policy.skip_pods) or get_active_handoff(pod):
        return ""
    if policy.pod_selector and not matches_selector(policy.pod_selector, get_labels(pod)):
        return "pod_selector"
    return "skip_pods" if any(matches_selector(selector, get_labels(pod)) for selector in policy.skip_pods) else ""


def has_autoscaler(snapshot: Snapshot, policy: Policy) -> bool:
    return snapshot.get_fact(AUTOSCALER) if policy.cluster_autoscaler is None else policy.cluster_autoscaler


@dataclass(frozen=True)
class NodeBatch:
    """The nodes that are drained together, with the state that their pods are evaluated against."""

    snapshot: Snapshot
    policy: Policy
    draining_nodes: Collection[str]
    simulator: SchedulingSimulator
    has_ordinary_pods: bool  # If True, critical pods must wait until the non-critical pods have left.

    def is_pod_disrupted(self, pod: Obj) -> bool:
        """Return True if the drain or the reboot stops `pod`."""
        return get_node_name(pod) in self.draining_nodes and (
            self.policy.may_reboot or not find_excluding_option(self.policy, pod)
        )

    def has_remaining_endpoint(self, service: Obj) -> bool:
        """Return True if `service` selects a Ready pod that this batch does not disrupt."""
        selector = {"matchLabels": service["spec"]["selector"]}
        pods = self.simulator.index.find_matching_pods(service["metadata"]["namespace"], selector)
        return any(is_healthy(pod) and not self.is_pod_disrupted(pod) for pod in pods)


class PodContext:
    """A pod on a draining node. The rules append to its `warnings` and `consents_used`."""

    def __init__(self, batch: NodeBatch, pod: Obj, workload: Workload, siblings: Siblings, hpa: Obj | None) -> None:
        self.batch, self.snapshot, self.policy = batch, batch.snapshot, batch.policy
        self.pod, self.workload, self.siblings, self.hpa = pod, workload, siblings, hpa
        self.runs_to_completion = is_run_to_completion(pod, workload)
        self.is_replaced = not self.runs_to_completion and workload.kind != "Pod"
        self.warnings: list[str] = []
        self.consents_used: list[Consent] = []

    def build_decision(self, verdict: Verdict, cause: Blocker | str, **details: Any) -> Decision:
        reason, blockers = (cause.reason, (cause,)) if isinstance(cause, Blocker) else (cause, ())
        refuses = verdict is Verdict.BLOCKED or (verdict is Verdict.DOWNTIME and not self.use_consent(Consent.DOWNTIME))
        details = {"refuses": refuses, "leaves": verdict is not Verdict.SKIP, "is_replaced": self.is_replaced} | details
        return Decision(self.pod, self.workload, get_node_name(self.pod), verdict, reason, blockers, **details)

    def has_consent(self, consent: Consent) -> bool:
        if self.policy.allows(consent, self.workload):
            return True
        key = _CONSENT_ANNOTATIONS.get(consent)
        annotated_objects = filter(None, (self.workload.obj, self.pod)) if key else ()
        return any(get_annotations(obj).get(str(key), "").strip().lower() == "true" for obj in annotated_objects)

    def use_consent(self, consent: Consent) -> bool:
        """Return True if the pod has `consent`, and record that the decision depends on it."""
        if is_granted := self.has_consent(consent):
            self.consents_used.append(consent)
        return is_granted

    @property
    def accepts_outage(self) -> bool:
        return bool(self.opt_out) or self.has_consent(Consent.DOWNTIME)

    def attach_consents(self, blocker: Blocker, *consents: Consent) -> Blocker:
        """Return `blocker` with those `consents` that are not yet granted. They are also its default remediation."""
        missing = tuple(consent for consent in consents if not self.has_consent(consent))
        remediation = " ".join(
            remediations.format_consent_variable(self.policy, consent, self.workload) for consent in missing
        )
        return replace(blocker, remediation=blocker.remediation or remediation, consents=missing)

    def build_pod_blocker(self, reason: str, *paths: Path) -> Blocker:
        """Build a blocker for the pod fields in `paths`, attributed to the workload's pod template."""
        if self.workload.obj is None or self.workload.kind == "Pod":
            return Blocker(reason, obj=self.pod, paths=paths)
        return Blocker(reason, obj=self.workload.obj, paths=tuple(("spec", "template", *path) for path in paths))

    @cached_property
    def pdbs(self) -> list[Obj]:
        """The PDBs that the pod's eviction must satisfy."""
        pdbs = [] if pdb_status.is_exempt(self.pod) else self.snapshot.find_selecting(pdb_status.KIND, self.pod)
        if pdbs and (leadership := self.leadership) and leadership.rule:
            pdbs = [pdb for pdb in pdbs if not leaders.is_leader_only(pdb, leadership)]
        return [] if pdbs and self.use_consent(Consent.BYPASS_PDB) else pdbs

    @cached_property
    def leadership(self) -> leaders.Leadership | None:
        if not self.is_replaced:
            return None
        return leaders.find_leadership(self.snapshot, self.pod, self.policy.switchovers, self.workload)

    @cached_property
    def strategy_source(self) -> Obj:
        """The object whose strategy annotation applies: the workload if it has the annotation, else the pod."""
        owner = self.workload.obj
        return owner if owner and STRATEGY_ANNOTATION in get_annotations(owner) else self.pod

    @cached_property
    def _option_strategy(self) -> Strategy | None:
        return self.policy.get_strategy(self.workload.pattern) if self.policy.workload_strategies else None

    @cached_property
    def chosen_strategy(self) -> str:
        """The strategy set for this workload by workload_strategies or by annotation. It is not validated."""
        if self._option_strategy:
            return self._option_strategy.value
        return get_annotations(self.strategy_source).get(STRATEGY_ANNOTATION, "auto").strip().lower()

    @cached_property
    def opt_out(self) -> str:
        """The setting that opts the workload out of surging, or "" if none does."""
        if self._option_strategy is None:
            if matches_any(self.workload.namespace, self.policy.exclude_namespaces):
                return "exclude_namespaces"
            annotation, deployment = self.policy.enabled_annotation, self.workload.deployment
            if annotation and deployment and get_annotations(deployment).get(annotation, "").strip().lower() != "true":
                return f"the missing annotation {annotation}"
        return "strategy=evict" if self.chosen_strategy == Strategy.EVICT else ""

    def attach_handoff_remediation(self, blocker: Blocker) -> Blocker:
        """Return `blocker` with a remediation that sets strategy=handoff."""
        # workload_strategies overrides the annotation, and an operator may remove it.
        if self.workload.obj and not self.workload.operator and self._option_strategy is None:
            remediation = (
                remediations.format_annotate_command(self.workload.obj, Strategy.HANDOFF.value)
                + remediations.CONCURRENT_COPIES_NOTE
            )
        else:
            remediation = remediations.format_strategy_variable(self.policy, Strategy.HANDOFF, self.workload)
        return replace(blocker, remediation=remediation, needs_handoff_choice=True)

    def find_scheduling_blocker(self, *, beside_old_pod: bool = False, reserves: bool = False) -> Blocker | None:
        """Return a blocker if a replacement certainly cannot be scheduled on another node.

        With `beside_old_pod`, the old pod still runs. With `reserves`, capacity is reserved for the replacement.
        """
        if get_nested(self.workload.obj, "derived", "pinned_to"):
            return self.build_pod_blocker("its pod template sets nodeName to this node", ("spec", "nodeName"))
        if beside_old_pod and (claim_name := find_node_bound_claim(self.snapshot, self.pod, self.batch.draining_nodes)):
            reason = f"ResourceClaim {self.workload.namespace}/{claim_name} ties a second pod to this node's devices"
            return self.build_pod_blocker(reason, ("spec", "resourceClaims"))
        check_capacity = self.batch.simulator.reserve_capacity if reserves else self.batch.simulator.check_schedulable
        failure_reason = check_capacity(self.pod, beside_old_pod=beside_old_pod)
        if failure_reason is None:
            return None
        for claim, volume in list_bound_volumes(self.snapshot, self.pod):
            if _selects_by_hostname(get_nested(volume, "spec", "nodeAffinity", "required")):
                reason = f"the volume of PVC {claim['metadata']['name']} is pinned to this node by nodeAffinity"
                return Blocker(reason, obj=volume, paths=(("spec", "nodeAffinity"),))
        spec = self.pod["spec"]
        is_pinned_by_affinity = _selects_by_hostname(get_nested(spec, "affinity", "nodeAffinity", REQUIRED))
        if not (HOSTNAME in spec.get("nodeSelector", {}) or is_pinned_by_affinity) and has_autoscaler(
            self.snapshot, self.policy
        ):
            self.warnings.append(f"{failure_reason}, so it depends on the cluster autoscaler")
            return None
        affinity_paths = [
            ("spec", "affinity", affinity_type, REQUIRED)
            for affinity_type, rules in spec.get("affinity", {}).items()
            if REQUIRED in rules
        ]
        paths = [*affinity_paths, *([("spec", "nodeSelector")] if "nodeSelector" in spec else [])]
        return self.build_pod_blocker(failure_reason, *paths) if paths else Blocker(failure_reason)

    def find_label_dependents(self, kind: str, label: str) -> list[Obj]:
        """Return the objects of `kind` that stop selecting the pod if `label` is removed."""
        selecting_objects = self.snapshot.find_selecting(kind, self.pod)
        remaining_labels = (
            {key: value for key, value in get_labels(self.pod).items() if key != label} if selecting_objects else {}
        )
        return [obj for obj in selecting_objects if not matches_selector(get_selector(obj), remaining_labels)]


def _selects_by_hostname(selector: Obj | None) -> bool:
    """Return True if the NodeSelector `selector` matches only named nodes, so that a new node cannot match it."""
    terms = get_nested(selector, "nodeSelectorTerms", default=[])
    return bool(terms) and all(
        any(
            requirement["operator"] == "In" and requirement["key"].endswith(("/hostname", "/node", "metadata.name"))
            for requirement in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        )
        for term in terms
    )


def may_land_on_excluded_node(pod_context: PodContext) -> bool:
    """Return True if a replacement could be scheduled on a node that the pod's load balancer does not target."""
    if not requires_target_node(pod_context.snapshot, pod_context.pod):
        return False
    return EXCLUDED_FROM_BALANCER in pod_context.batch.simulator.index.get_fit(pod_context.pod).pool.excluded.values()
