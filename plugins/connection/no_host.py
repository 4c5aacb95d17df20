# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import NoReturn

from ansible.errors import AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = r"""
name: no_host
short_description: Placeholder connection for a node that has no inventory host
version_added: 0.1.0
author: The graceful.k8s maintainers
description:
  - The role P(graceful.k8s.node_maintenance#role) uses this for a node with no inventory host, so that a task
    which is not delegated fails instead of running on the controller or on a guessed address.
"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "graceful.k8s.no_host"

    def _refuse(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise AnsibleError(
            "No inventory host matches this node. Add one (with node_maintenance_node set to the Node's name, "
            "if the two differ), or give the task a delegate_to."
        )

    _connect = exec_command = put_file = fetch_file = _refuse

    def close(self) -> None:
        """Nothing was opened."""
