"""The execution environment that the action plugin or AnsibleModule provides to a task."""

from __future__ import annotations

import getpass
import os
import socket
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ._secrets import mask_secrets

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from ._objects import Obj


@dataclass(frozen=True)
class Context:
    """The execution environment of a task, in the playbook's process or in a module on a host."""

    check_mode: bool
    temp_directory: Path  # Private, and deleted when the playbook exits.
    print_progress: Callable[[str], None] = lambda _line: None
    checkpoint: Callable[[], None] = lambda: None  # Exits the process if the playbook has exited.
    pid: int = field(default_factory=os.getpid)
    record_plan: Callable[[Obj], None] | None = None  # Stores a plan for the role's report.
    secret_values: frozenset[str] = field(default=frozenset(), repr=False)  # Values of the secret options.

    @property
    def run_id(self) -> str:
        """An ID that is unique to the playbook run and shared by all its tasks."""
        return f"{zlib.crc32(bytes(self.temp_directory)):08x}"

    @property
    def holder(self) -> str:
        """The lock holder identity: the user, host, process and run ID, so that another operator can find the run."""
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # A container's UID may have no passwd entry.
            user = str(os.getuid())
        job = f", AWX job {os.environ['JOB_ID']}" if "JOB_ID" in os.environ else ""
        return f"{user}@{socket.gethostname()} (pid {self.pid}{job}, run {self.run_id})"

    def mask_secrets(self, text: str) -> str:
        return mask_secrets(text, self.secret_values)
