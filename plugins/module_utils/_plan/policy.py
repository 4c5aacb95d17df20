"""The user's options and consents that affect the plan."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from .._inputs import matches_any

if TYPE_CHECKING:
    from .._cluster.leaders import SwitchoverRule
    from .._cluster.workload import Workload
    from .._objects import Obj


class Strategy(str, Enum):
    """The method that the user selects for moving a workload's pods."""

    AUTO = "auto"
    RESTART = "restart"
    HANDOFF = "handoff"
    EVICT = "evict"


STRATEGIES = tuple(Strategy)


class Consent(str, Enum):
    """A risk that requires the user's consent. Each value is the name of the option that grants it."""

    EMPTYDIR = "delete_emptydir_data"
    HOSTPATH = "abandon_hostpath_data"
    FORCE = "force"
    DOWNTIME = "allow_downtime"
    BYPASS_PDB = "disable_eviction"


@dataclass(frozen=True)
class Policy:
    """The options and the facts about the run that determine a pod's verdict."""

    strategy: Strategy = Strategy.AUTO
    workload_strategies: dict[str, Strategy] = field(default_factory=dict)
    consents: dict[Consent, tuple[str, ...]] = field(default_factory=dict)  # Workload patterns.
    enabled_annotation: str | None = None
    exclude_namespaces: tuple[str, ...] = ()
    pod_selector: Obj | None = None
    skip_pods: tuple[Obj, ...] = ()
    wait_for_pods: tuple[Obj, ...] = ()
    switchovers: tuple[SwitchoverRule, ...] = ()
    skip_wait_for_delete_timeout: float = 0
    wait_for_jobs: bool = False
    cluster_autoscaler: bool | None = None  # None: detect it from the cluster.
    keep_capacity: bool = True
    deregistration_delay: float = 5
    load_balancer_delay: float = 30
    settle_time: float = 10
    grace_period: int | None = None
    in_cycle: bool = False
    may_reboot: bool = False
    is_rebalancing: bool = False  # The move is optional: it must keep the full capacity, and any warning rules it out.
    own_pod: str | None = None  # The pod that this process runs in.
    awx_job: str | None = None

    def allows(self, consent: Consent, workload: Workload) -> bool:
        patterns = self.consents.get(consent)
        return patterns is not None and matches_any(workload.pattern, patterns)

    def get_strategy(self, workload: str) -> Strategy | None:
        """Return the workload_strategies entry for `workload`: the exact name, else the longest matching pattern."""
        patterns = [pattern for pattern in self.workload_strategies if fnmatchcase(workload, pattern)]
        best_pattern = max(patterns, key=lambda pattern: (pattern == workload, len(pattern)), default=None)
        return self.workload_strategies[best_pattern] if best_pattern else None
