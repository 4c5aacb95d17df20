# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._role.task_file_scope import apply_transition

DOCUMENTATION = r"""
name: task_file_scope
short_description: Binds the handlers of a task file to its node (internal)
author: The graceful.k8s maintainers
description:
  - The role P(graceful.k8s.node_maintenance#role) calls this around each task file.
  - It is not meant for use anywhere else, and may change in any release.
options:
  _terms:
    description: V(enter), V(finish) or V(exit); the job, with its C(node) and C(host); and the task file's option.
    type: list
    elements: raw
    required: true
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: graceful.k8s.node_maintenance
"""

RETURN = r"""
_raw:
  description: Whether the host's handlers must be flushed now.
  type: list
  elements: bool
"""


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: list[Any], variables: dict[str, Any], **_options: object) -> list[bool]:
        transition, job, option = terms
        active_job = {"node": str(job["node"]), "host": str(job["host"] or "node-without-host")}
        return [apply_transition(str(transition), str(variables["inventory_hostname"]), active_job, str(option))]
