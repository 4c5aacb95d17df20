#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: maintenance_info
short_description: Show the status of node maintenance
description:
  - Reads from the cluster who started the current or last run, each node's stage, the wait reason and the next step.
  - It does not change the cluster. If no node is selected, it shows all nodes.
author: The graceful.k8s maintainers
extends_documentation_fragment:
  - graceful.k8s.connection
  - graceful.k8s.plan
options:
  lock_namespace:
    description: The namespace of the Lease C(graceful-node-maintenance).
    type: str
    default: kube-system
"""

EXAMPLES = r"""
- name: Read the maintenance status
  graceful.k8s.maintenance_info:
  register: maintenance

- name: Print the status
  ansible.builtin.debug:
    msg: "{{ maintenance.text.splitlines() }}"
"""

RETURN = r"""
state:
  description: V(running), V(unfinished), V(drained) if no run is active but a node is not restored, or V(idle).
  returned: success
  type: str
holder:
  description: The user, machine and process or AWX job that is running, or that ran last.
  returned: success
  type: str
since:
  description: When the run started or, for a finished cycle, when it ended.
  returned: success
  type: str
job:
  description: The task file's name and the kind of reboot.
  returned: success
  type: str
waiting_for:
  description: The last activity or wait reason that the run recorded.
  returned: success
  type: str
stopped_because:
  description: Why an unfinished run stopped.
  returned: success
  type: str
next:
  description: The recommended next step.
  returned: success
  type: str
restore_command:
  description: The command that restores the nodes that are still out of service.
  returned: success
  type: str
text:
  description: The whole status as human-readable text.
  returned: success
  type: str
nodes:
  description: Each with C(name), C(stage), C(by), C(since), C(cordoned), C(cordoned_by_us) and C(last_maintained).
  returned: unless truncated
  type: list
  elements: dict
truncated:
  description: Whether the nodes were too many to return. They are then in the file RV(dest).
  returned: success
  type: bool
dest:
  description: The file that holds the whole result as JSON.
  returned: when a file was written
  type: str
"""

from ..module_utils._modules.maintenance_info import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
