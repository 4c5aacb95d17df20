#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: maintenance_step
short_description: One step of the node_maintenance role (internal)
description:
  - The role P(graceful.k8s.node_maintenance#role) calls this, and it reads that role's variables.
  - It is not meant for use anywhere else, and may change in any release.
author: The graceful.k8s maintainers
extends_documentation_fragment: graceful.k8s.connection
options:
  step:
    description: The name of the step to run.
    required: true
    type: str
  batch:
    description: The nodes of the batch that is about to start.
    type: list
    elements: str
  is_playbook:
    description: Whether the shipped playbook calls the step, and not a play of the user.
    type: bool
  kubeconfig_hosts:
    description: The hosts that C(node_maintenance_kubeconfig_host) matches.
    type: list
    elements: str
  job:
    description: The C(node) that the step is about, and its C(host) or the details of a switchover.
    type: dict
  file:
    description: The option that names the task file which has failed.
    type: str
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: graceful.k8s.node_maintenance
  vars:
    node_maintenance_nodes: node-1
"""

RETURN = r"""
"""
