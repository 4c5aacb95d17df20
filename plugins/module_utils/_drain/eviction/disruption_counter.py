"""Computes the disruptions that a PDB allows, including our evictions that its status does not show yet."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ..._cluster import pdb_status
from ..._cluster.snapshot import ReadRequest
from ..._objects import Obj, get_name, get_namespace, get_nested, get_uid, is_ready

if TYPE_CHECKING:
    from collections.abc import Collection

    from ..._cluster.snapshot import Snapshot


class DisruptionCounter:
    """Counts disruptions during one reconcile pass. A deregistration bypasses the Eviction API and its PDB check.

    `stopping_uids` are the pods that have stopped serving or are about to. `uncounted_pods` are those of them that
    are still Ready, and that the PDB's status therefore counts as healthy.
    """

    def __init__(self, snapshot: Snapshot, stopping_uids: Collection[str], uncounted_pods: list[Obj]) -> None:
        self._snapshot, self._stopping_uids = snapshot, set(stopping_uids)
        self._healthy_counts: dict[str, int | None] = {}
        self._disruption_counts = Counter(
            get_uid(pdb) for pod in uncounted_pods for pdb in snapshot.find_selecting(pdb_status.KIND, pod)
        )

    def allows_disruption(self, pdb: Obj) -> bool:
        """Return True if `pdb` allows the eviction of one more Ready pod."""
        if pdb_status.get_disruptions_allowed(pdb) <= self._disruption_counts[get_uid(pdb)]:
            return False
        healthy_count = self._count_healthy(pdb)
        return healthy_count is not None and healthy_count > get_nested(pdb, "status", "desiredHealthy", default=0)

    def record_disruption(self, pdb: Obj, pod: Obj) -> None:
        self._disruption_counts[get_uid(pdb)] += 1
        self._stopping_uids.add(get_uid(pod))
        self._healthy_counts.pop(get_uid(pdb), None)

    def is_violated(self, pdb: Obj) -> bool:
        """Return True if `pdb` has fewer healthy pods than its status.desiredHealthy."""
        healthy_count = self._count_healthy(pdb)
        return healthy_count is not None and healthy_count < get_nested(pdb, "status", "desiredHealthy", default=0)

    def _count_healthy(self, pdb: Obj) -> int | None:
        """Return the number of healthy pods that `pdb` selects, or None until all of them have been read."""
        if get_uid(pdb) not in self._healthy_counts:
            snapshot, read_request = self._snapshot, ReadRequest("Pod", get_namespace(pdb))
            pods = [
                pod
                for pod in snapshot.list_cached("Pod", read_request.namespace)
                if any(
                    get_uid(selecting_pdb) == get_uid(pdb)
                    for selecting_pdb in snapshot.find_selecting(pdb_status.KIND, pod)
                )
            ]
            status = pdb.get("status", {})
            if len(pods) < status.get("currentHealthy", 0) and not snapshot.has_read(read_request):
                snapshot.request_read(read_request)
                self._healthy_counts[get_uid(pdb)] = None
            else:
                disrupted_names = status.get("disruptedPods") or ()
                self._healthy_counts[get_uid(pdb)] = sum(
                    is_ready(pod) and get_uid(pod) not in self._stopping_uids and get_name(pod) not in disrupted_names
                    for pod in pods
                )
        return self._healthy_counts[get_uid(pdb)]
