#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: drain
short_description: Drain nodes without an outage, or restore them
description:
  - Plans every pod before the first write, starts replacement pods on other nodes, and then evicts the remaining pods.
  - Succeeds only after a consistent read confirms that the nodes are cordoned and empty.
  - On failure, it rolls back its incomplete changes.
  - Durations are written like V(90), V(90s), V(5m) or V(1h30m).
author: The graceful.k8s maintainers
extends_documentation_fragment:
  - graceful.k8s.connection
  - graceful.k8s.plan
  - graceful.k8s.plan.policy
options:
  state:
    description:
      - V(restored) removes only the cordon, taints, labels and annotations that this collection set on the nodes.
      - It also rolls back the incomplete changes of an interrupted run, anywhere in the cluster.
    type: str
    choices: [drained, restored]
    default: drained
  max_concurrent_surges:
    description: The maximum number of workloads that wait for replacement pods at the same time.
    type: int
    default: 20
  rollout_timeout:
    description: How long each workload's replacement may take to become available.
    type: raw
    default: 5m
  drain_timeout:
    description: How long pods may take to be evicted and terminate, excluding the wait for replacement pods.
    type: raw
    default: 10m
  on_timeout:
    description:
      - What to do when a replacement pod exceeds O(rollout_timeout) or cannot become available.
      - V(abort) cancels unfinished surges with the old pods still serving, restores the node and fails.
      - V(proceed) evicts those workloads anyway, within their PDBs, and reports each as a disruption.
    type: str
    choices: [abort, proceed]
    default: abort
  on_blocked:
    description: With V(skip), the task skips the nodes that the plan refuses, drains the others, and then fails.
    type: str
    choices: [fail, skip]
    default: fail
  grace_period:
    description:
      - The termination grace period of evicted pods. If unset or V(-1), each pod's own setting applies.
      - The old pod of a rollout restart may be deleted by its ReplicaSet first, and then gets its own.
    type: raw
  lock_namespace:
    description: The namespace of the Lease C(graceful-node-maintenance), which prevents concurrent runs.
    type: str
    default: kube-system
  log_file:
    description: A file to which every event is appended as a line of JSON.
    type: path
  reason:
    description: The reason for the drain, such as a change ticket. It is written into the Nodes' Events.
    type: str
notes:
  - With a local connection and no async, progress is printed live and cancelling the playbook stops the drain.
    Otherwise the module runs until it finishes or times out.
seealso:
  - module: graceful.k8s.drain_plan_info
"""

EXAMPLES = r"""
- name: Drain a node
  graceful.k8s.drain:
    nodes: node-1

- name: Return it to service
  graceful.k8s.drain:
    nodes: node-1
    state: restored

- name: Drain with consent to one outage, and to losing one workload's emptyDir data
  graceful.k8s.drain:
    nodes: node-1
    allow_downtime: [shop/db]
    delete_emptydir_data: [shop/cache]
    rollout_timeout: 10m
"""

RETURN = r"""
truncated:
  description: Whether the lists were too large to return. They are then in the file RV(dest).
  returned: success
  type: bool
dest:
  description: The file that holds the whole result as JSON.
  returned: when a file was written
  type: str
nodes:
  description: The selected nodes.
  returned: success
  type: list
  elements: str
verdicts:
  description: The number of pods with each verdict.
  returned: success
  type: dict
plan:
  description: One entry for each pod, as M(graceful.k8s.drain_plan_info) returns it.
  returned: once there is a plan
  type: list
  elements: dict
workloads:
  description: The result for each workload that had pods to drain.
  returned: once there is a plan
  type: list
  elements: dict
  contains:
    workload:
      description: Its C(namespace/name).
      type: str
    kind:
      description: Its kind.
      type: str
    method:
      description: V(restart), V(handoff) or V(evict).
      type: str
    from:
      description: The node of its old pods.
      type: str
    to:
      description: The nodes of its new pods.
      type: list
      elements: str
    seconds:
      description: The time from the first step until its last old pod was deleted.
      type: float
    outcome:
      description: V(moved), V(evicted), V(disrupted), V(undone) or V(stuck).
      type: str
    is_rebalance:
      description: Always V(false), because only the role's cycle rebalances.
      type: bool
    outage_count:
      description: How many times it was observed to lose its last Ready pod.
      type: int
    unready_seconds:
      description: How long it was observed to have no Ready pod.
      type: float
    still_unready:
      description: Whether it still had no Ready pod when the task ended.
      type: bool
    preempted:
      description: The pods that its replacements preempted.
      type: list
      elements: str
    image_changed:
      description: Whether a new pod runs another digest of the same image.
      type: bool
services:
  description:
    - For each Service of a workload that moved, its C(service), C(outage_count), C(unready_seconds) and
      C(still_unready).
  returned: once there is a plan
  type: list
  elements: dict
refused:
  description: Whether a precondition failed, so that the drain did not start.
  returned: on a refusal
  type: bool
undone:
  description: Whether the rollback finished. If not, the message has the command that finishes it.
  returned: on a failure after the first write
  type: bool
missing_permissions:
  description: Each verb and resource that RBAC denies.
  returned: when permissions are missing
  type: list
  elements: str
"""

from ..module_utils._modules.drain import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
