"""Judges the health of a canary node during soak_time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._objects import Obj, get_boot_id, get_full_name, get_nested, get_uid, is_deleting, is_finished, is_ready

if TYPE_CHECKING:
    from collections.abc import Iterable


@dataclass
class CanaryMonitor:
    """Compares each observation of one node with the earlier ones."""

    name: str
    boot_id: str | None = None
    restart_counts: dict[str, int] = field(default_factory=dict)  # By UID, of the pods that have been Ready.

    def check_health(self, node: Obj | None, pods: Iterable[Obj]) -> str:
        """Return what is wrong with `node` or its `pods`, or "" if nothing is."""
        if node is None or not is_ready(node):
            return f"{self.name} is not Ready"
        self.boot_id = self.boot_id or get_boot_id(node)
        if get_boot_id(node) != self.boot_id:
            return f"{self.name} has rebooted again"
        for pod in pods:
            # A pod that runs to completion turns unready when its work is done.
            if is_deleting(pod) or is_finished(pod) or pod["spec"].get("restartPolicy", "Always") != "Always":
                continue
            statuses = get_nested(pod, "status", "containerStatuses", default=[])
            restart_count = sum(status.get("restartCount", 0) for status in statuses)
            if is_ready(pod):
                self.restart_counts.setdefault(get_uid(pod), restart_count)
            if restart_count > self.restart_counts.get(get_uid(pod), restart_count):
                return f"pod {get_full_name(pod)} on {self.name} has restarted"
            if get_uid(pod) in self.restart_counts and not is_ready(pod):
                return f"pod {get_full_name(pod)} on {self.name} is no longer Ready"
        return ""
