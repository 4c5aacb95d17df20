"""Remediation commands that can be pasted into a shell."""

from __future__ import annotations

import json
import re
import shlex
from typing import TYPE_CHECKING

from .._objects import Obj, get_labels, get_name, get_namespace
from .._state.records import STRATEGY_ANNOTATION

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._cluster.workload import Workload
    from .policy import Consent, Policy, Strategy

CONCURRENT_COPIES_NOTE = "  # only if two copies may run at once"
_NAMING_LABELS = ("app.kubernetes.io/name", "app", "k8s-app", "name")
_VOLATILE_LABEL = re.compile(r"hash|revision|uid|index|pod-name|version")


def format_kubectl_command(verb: str, obj: Obj, *arguments: str) -> str:
    scope = ["-n", get_namespace(obj)] if get_namespace(obj) else []
    kind = "pdb" if obj["kind"] == "PodDisruptionBudget" else obj["kind"].lower()
    return shlex.join(["kubectl", *scope, *verb.split(), kind, get_name(obj), *arguments])


def format_patch_command(obj: Obj, spec: Obj) -> str:
    return format_kubectl_command("patch", obj, "--type=merge", "-p", json.dumps({"spec": spec}, separators=(",", ":")))


def format_variable(option: str, *values: str) -> str:
    """Format the -e argument that sets `option` to `values`, or to true if there are none."""
    return shlex.join(["-e", f"node_maintenance_{option}={','.join(dict.fromkeys(values)) or 'true'}"])


def format_restore_command(nodes: Iterable[str]) -> str:
    return (
        f"ansible-playbook graceful.k8s.node_maintenance "
        f"{format_variable('state', 'restored')} {format_variable('nodes', *nodes)}"
    )


def format_consent_variable(policy: Policy, consent: Consent, *workloads: Workload) -> str:
    """Format the -e argument for `consent`. It repeats the current patterns, because it replaces them."""
    return format_variable(
        consent.value, *policy.consents.get(consent, ()), *(workload.pattern for workload in workloads)
    )


def format_strategy_variable(policy: Policy, strategy: Strategy, *workloads: Workload) -> str:
    strategies = {**policy.workload_strategies, **{workload.pattern: strategy for workload in workloads}}
    return format_variable(
        "workload_strategies", *(f"{pattern}={choice.value}" for pattern, choice in strategies.items())
    )


def format_selector_variable(option: str, pod: Obj) -> str:
    """Format the -e argument that sets `option` to a stable label of `pod`, or "" if it has none."""
    labels = get_labels(pod)
    key = next(
        (key for key in (*_NAMING_LABELS, *sorted(labels)) if key in labels and not _VOLATILE_LABEL.search(key)), None
    )
    return format_variable(option, f"{key}={labels[key]}") if key else ""


def format_annotate_command(obj: Obj, strategy: str) -> str:
    return format_kubectl_command("annotate", obj, "--overwrite", f"{STRATEGY_ANNOTATION}={strategy}")
