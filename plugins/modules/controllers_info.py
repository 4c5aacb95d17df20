#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: controllers_info
short_description: Check that the controllers that a drain needs are running
description:
  - Reads the Leases of the controller manager and the scheduler, and names the controllers that the pods on the
    selected nodes depend on. If no node is selected, it checks only the controller manager and the scheduler.
  - On a healthy cluster it returns immediately. An old Lease, or an object whose C(observedGeneration) lags,
    is polled for a few seconds before its controller is reported as stalled.
author: The graceful.k8s maintainers
extends_documentation_fragment:
  - graceful.k8s.connection
  - graceful.k8s.plan
"""

EXAMPLES = r"""
- name: Check the controllers for a node's pods
  graceful.k8s.controllers_info:
    nodes: node-1
  register: health
  failed_when: health.stalled | length > 0
"""

RETURN = r"""
controller_manager:
  description: Its C(status), which is V(alive), V(stalled) or V(unknown), and the evidence in C(detail).
  returned: success
  type: dict
scheduler:
  description: The scheduler's C(status) and C(detail), as in RV(controller_manager).
  returned: success
  type: dict
stalled:
  description: A message for each stalled component that would prevent a drain of these nodes from starting.
  returned: success
  type: list
  elements: str
controllers:
  description: The controllers that the pods depend on.
  returned: success
  type: list
  elements: dict
  contains:
    name:
      description: Its name, such as V(Deployment), V(disruption), V(EndpointSlice), V(attach-detach) or V(HPA).
      type: str
    status:
      description: V(alive), V(stalled) or V(unknown).
      type: str
    needed:
      description: Whether a pod that has to move depends on it.
      type: bool
    pods:
      description: How many pods depend on it.
      type: int
    lag:
      description: The C(kind), C(name), C(generation) and C(observed_generation) of each lagging object.
      type: list
      elements: dict
"""

from ..module_utils._modules.controllers_info import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
