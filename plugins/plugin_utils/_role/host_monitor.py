"""Tells the coordinator for which hosts a host_pinned play has ended.

Ansible runs no further task for an unreachable host, and the other hosts wait inside tasks. So only the playbook's
main process can notice it.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ansible import constants
from ansible.executor.play_iterator import IteratingStates

from ...module_utils._errors import MaintenanceError
from .._action import to_builtin_types
from .coordinator.process import find_address
from .coordinator.protocol import send_request

_POLL_SECONDS = 0.25
_LOST_SECONDS = 0.5  # A host counts as failed for a moment before a rescue section takes over.
_IDLE_SECONDS = 10  # A host has no task while Ansible loads a file that it includes.
_MONITORED: WeakSet[Any] = WeakSet()


def start_monitor(strategy: Any, iterator: Any) -> None:
    """Monitor the hosts of the PlayIterator `iterator`, unless that is already being done."""
    if iterator not in _MONITORED:
        _MONITORED.add(iterator)
        threading.Thread(target=_monitor_hosts, args=(strategy, iterator), daemon=True).start()


def _monitor_hosts(strategy: Any, iterator: Any) -> None:
    address, running_hosts = find_address(Path(constants.DEFAULT_LOCAL_TMP)), set(iterator.host_states)
    idle_since: dict[str, float] = {}
    with suppress(MaintenanceError, OSError):  # The next task reports that the coordinator has exited.
        while address and running_hosts:
            time.sleep(_POLL_SECONDS)
            now, lost_hosts = time.monotonic(), running_hosts.intersection(list(iterator._play._removed_hosts))
            idle_hosts = (host for host in running_hosts if host in lost_hosts or _is_idle(strategy, iterator, host))
            idle_since = {host: idle_since.get(host, now) for host in idle_hosts}
            ended_hosts = [
                host
                for host, since in idle_since.items()
                if now - since > (_LOST_SECONDS if host in lost_hosts else _IDLE_SECONDS)
            ]
            if ended_hosts:
                running_hosts.difference_update(ended_hosts)
                play = {"key": iterator._play._uuid, "lost_hosts": list(lost_hosts.intersection(ended_hosts))}
                send_request(address, to_builtin_types({"step": "hosts_ended", "hosts": ended_hosts, "play": play}))


def _is_idle(strategy: Any, iterator: Any, host: str) -> bool:
    """Return True if `host` has started the play, runs no task now, and has none left."""
    if iterator.host_states[host].run_state == IteratingStates.SETUP or strategy._blocked_hosts.get(host):
        return False
    return iterator.get_next_task_for_host(strategy._inventory.get_host(host), peek=True)[1] is None
