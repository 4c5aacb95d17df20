#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: drain_plan_info
short_description: Show what a drain would do with every pod
description:
  - Returns a verdict, a reason and a remediation for each pod on the selected nodes, using the same planner as
    M(graceful.k8s.drain). It does not change the cluster.
  - Nodes are planned in batches of O(max_unavailable). Each batch is planned as if only its nodes were drained.
author: The graceful.k8s maintainers
extends_documentation_fragment:
  - graceful.k8s.connection
  - graceful.k8s.plan
  - graceful.k8s.plan.policy
options:
  dest:
    description: A file that receives the whole result as JSON, readable by its owner only.
    type: path
"""

EXAMPLES = r"""
- name: Plan the drain of a node
  graceful.k8s.drain_plan_info:
    nodes: node-1
  register: planned

- name: Show what blocks the drain
  ansible.builtin.debug:
    msg: "{{ planned.plan | selectattr('refuses') | map(attribute='reason') }}"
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
drainable:
  description: Whether no pod blocks the drain.
  returned: success
  type: bool
blocked_nodes:
  description: The nodes with a pod that blocks the drain.
  returned: success
  type: list
  elements: str
text:
  description: The plan as a table, with the blocking pods first.
  returned: unless truncated
  type: str
plan:
  description: One entry for each pod.
  returned: unless truncated
  type: list
  elements: dict
  contains:
    node:
      description: The pod's node.
      type: str
    namespace:
      description: The pod's namespace.
      type: str
    pod:
      description: The pod's name.
      type: str
    uid:
      description: The pod's UID.
      type: str
    workload:
      description: The C(namespace/name) that patterns match.
      type: str
    kind:
      description: The workload's kind; V(Pod) for a pod with no controller.
      type: str
    controller:
      description: The controller that recreates the pod, or V(none).
      type: str
    verdict:
      description: V(restart), V(handoff), V(evict), V(wait), V(skip), V(downtime) or V(blocked).
      type: str
    refuses:
      description: Whether the pod blocks the drain. True for V(blocked), and for V(downtime) without consent.
      type: bool
    outage:
      description: Whether the workload would have no Ready pod for a while.
      type: bool
    reason:
      description: The reason for the verdict.
      type: str
    remedy:
      description: The remediation, as one command or playbook argument per line. Empty if none is needed.
      type: str
    warnings:
      description: Warnings that do not block the drain.
      type: list
      elements: str
    blame:
      description: The field manager that set the blocking field, and when.
      type: str
    culprit:
      description: The C(kind), C(namespace) and C(name) of the blocking object, if any.
      type: dict
    faults:
      description:
        - All blockers of the pod. Each has its own C(reason), C(remedy), C(blame) and C(culprit), the C(paths) of the
          blocking fields, and the C(consents) that are all required to override it.
      type: list
      elements: dict
    hpa:
      description: The C(name), C(min), C(max) and C(stabilization_window_seconds) of the workload's HPA, if any.
      type: dict
"""

from ..module_utils._modules.drain_plan_info import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
