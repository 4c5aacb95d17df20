"""Rules for pods whose operator rejects an eviction and then migrates their work, as KubeVirt does for a VM."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import pdb_status
from ..._cluster.workload import is_custom
from ..._kube.resources import VM_INSTANCES
from ..._objects import Obj, get_controller_ref, get_namespace
from ..decision import Blocker, Decision, Verdict
from ..policy import Consent

if TYPE_CHECKING:
    from .pod_context import PodContext


def evaluate_operator_eviction(pod_context: PodContext) -> Decision | None:
    """Return the decision for a VM's pod, or for a pod that its operator's PDB protects; otherwise None."""
    if protection := _describe_protection(pod_context):
        pod_context.warnings.append("its operator must move or end it within drain_timeout, or the drain fails")
        return pod_context.build_decision(
            Verdict.WAIT, f"{protection}; the refused eviction tells its operator to move it"
        )
    if not _is_vm_launcher(pod_context.pod):
        return None
    facts = _get_vm_facts(pod_context)
    strategy = facts.get("eviction_strategy") or "None"
    if pod_context.has_consent(Consent.BYPASS_PDB):
        reason = "disable_eviction deletes the pod, which shuts its VM down without a live migration"
    elif not facts:
        reason = f"an eviction may shut its VM down; to check, grant list on {VM_INSTANCES.plural}.{VM_INSTANCES.group}"
    elif strategy == "LiveMigrate":
        reason = "its VM has evictionStrategy: LiveMigrate but is not LiveMigratable, so every eviction is refused"
        return pod_context.build_decision(Verdict.BLOCKED, Blocker(f"{reason}; stop the VM first"))
    else:
        restriction = " but is not LiveMigratable" if strategy == "LiveMigrateIfPossible" else ""
        reason = f"its VM has evictionStrategy: {strategy}{restriction}, so an eviction shuts it down"
    if pod_context.opt_out:
        return None
    # The VM is not named as the blocker's object: the report would print its spec, which holds cloud-init data.
    return pod_context.build_decision(
        Verdict.DOWNTIME, pod_context.attach_consents(Blocker(reason), Consent.DOWNTIME), outage=True
    )


def is_live_migrated(pod_context: PodContext) -> bool:
    """Return True if the pod runs a VM that KubeVirt migrates on eviction, including its emptyDir data."""
    return _is_vm_launcher(pod_context.pod) and bool(_describe_protection(pod_context))


def _is_vm_launcher(pod: Obj) -> bool:
    owner = get_controller_ref(pod)
    return owner is not None and owner["kind"] == VM_INSTANCES.kind and owner["apiVersion"].startswith("kubevirt.io/")


def _get_vm_facts(pod_context: PodContext) -> Obj:
    """Return the derived facts of the pod's VirtualMachineInstance, or {} if there is none or it is unreadable."""
    if not _is_vm_launcher(pod_context.pod):
        return {}
    namespace = get_namespace(pod_context.pod)
    pod_context.snapshot.list_in_namespace(VM_INSTANCES.kind, namespace)
    instance = pod_context.snapshot.get(VM_INSTANCES.kind, namespace, pod_context.workload.name)
    return instance["derived"] if instance else {}


def _describe_protection(pod_context: PodContext) -> str:
    """Describe the setting that rejects evictions until the operator has moved the pod, or return "" if none does."""
    if pod_context.has_consent(Consent.BYPASS_PDB):  # A deletion bypasses both the PDB and the eviction webhook.
        return ""
    if facts := _get_vm_facts(pod_context):
        strategy = facts["eviction_strategy"]
        migrates = facts["is_migratable"] and strategy in ("LiveMigrate", "LiveMigrateIfPossible")
        return f"its VM has evictionStrategy: {strategy}" if migrates or strategy == "External" else ""
    # Older KubeVirt releases also give each such VM a PDB, and other operators do the same.
    for pdb in pod_context.pdbs:
        is_operator_owned = any(map(is_custom, pdb["metadata"].get("ownerReferences") or ()))
        if is_operator_owned and pod_context.siblings.get_pdb_share(pdb).headroom <= 0:
            return f"its operator's {pdb_status.describe_pdb(pdb)} allows no eviction"
    return ""
