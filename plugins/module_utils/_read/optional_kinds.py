"""Kinds that are optional for a plan, because RBAC or the API may lack them, and the fields kept from each."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._kube import resources as kinds
from .._objects import Obj, get_condition, get_nested

if TYPE_CHECKING:
    from collections.abc import Callable


def _extract_webhook_facts(configuration: Obj) -> Obj:
    return {
        "required_webhooks": [
            {
                "name": webhook["name"],
                "service": f"{service['namespace']}/{service['name']}",
                "rules": webhook.get("rules") or [],
                "namespaceSelector": webhook.get("namespaceSelector") or {},
                "objectSelector": webhook.get("objectSelector") or {},
                "has_match_conditions": bool(webhook.get("matchConditions")),
            }
            for webhook in configuration.get("webhooks") or ()
            if (service := webhook["clientConfig"].get("service")) and webhook.get("failurePolicy") != "Ignore"
        ]
    }


def _extract_vm_facts(instance: Obj) -> Obj:
    return {
        "eviction_strategy": get_nested(instance, "spec", "evictionStrategy"),
        "is_migratable": get_condition(instance, "LiveMigratable").get("status") == "True",
    }


def _extract_claim_facts(claim: Obj) -> Obj:
    return {"node_selector": get_nested(claim, "status", "allocation", "nodeSelector")}


_EXTRACTORS: dict[str, Callable[[Obj], Obj]] = {
    kinds.VALIDATING_WEBHOOKS.kind: _extract_webhook_facts,
    kinds.MUTATING_WEBHOOKS.kind: _extract_webhook_facts,
    kinds.VM_INSTANCES.kind: _extract_vm_facts,
    kinds.RESOURCE_CLAIMS.kind: _extract_claim_facts,
}
OPTIONAL_KINDS = frozenset(_EXTRACTORS)


def trim_optional_object(obj: Obj) -> Obj:
    """Return the identity of `obj` and its derived facts. The rest may hold secrets, such as cloud-init data."""
    metadata = {key: obj["metadata"][key] for key in ("name", "namespace", "uid") if key in obj["metadata"]}
    header = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
    return {**header, "derived": _EXTRACTORS[obj["kind"]](obj)}
