# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._role.host_monitor import start_monitor
from ..plugin_utils._role.task_file_scope import find_strategy

DOCUMENTATION = r"""
name: play_strategy
short_description: Gives the role access to the strategy of its play (internal)
author: The graceful.k8s maintainers
description:
  - The role P(graceful.k8s.node_maintenance#role) calls this.
  - It is not meant for use anywhere else, and may change in any release.
options:
  _terms:
    description:
      - V(is_lockstep) returns whether all hosts run each task together.
      - V(monitor_hosts) starts to report lost hosts to the coordinator, and returns false.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: graceful.k8s.node_maintenance
"""

RETURN = r"""
_raw:
  description: The answer to the term.
  type: list
  elements: bool
"""


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: list[Any], variables: dict[str, Any], **_options: object) -> list[bool]:
        strategy, iterator = find_strategy()
        if terms == ["is_lockstep"]:
            return [not hasattr(strategy, "_host_pinned")]
        start_monitor(strategy, iterator)
        return [False]
