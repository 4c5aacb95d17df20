"""Runs a task in the playbook's worker process, which allows live progress and an immediate stop on cancel."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ansible import constants
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._context import Context
from ..module_utils._memory import disable_gc

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..module_utils._modules.module import Module
    from ..module_utils._objects import Obj

HAS_KUBERNETES = False
with suppress(ImportError), disable_gc():
    # Importing once in the playbook's process saves 0.15 s in each forked task. Freezing the imported objects
    # excludes them from garbage collection, which cuts the playbook's exit time from 0.28 s to 0.07 s.
    import kubernetes.client.rest  # noqa: F401

    HAS_KUBERNETES = True

with suppress(AttributeError, ValueError):
    # If stdout is a pipe, block buffering would delay progress lines until the task ends.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def to_builtin_types(value: object) -> Any:
    """Convert Ansible's string and container subclasses in `value` to built-in types."""
    return json.loads(json.dumps(value, default=str))


class InProcessAction(ActionBase):  # type: ignore[misc]
    """An action that runs a module's code on the controller instead of transferring it to a host."""

    _requires_connection = False

    @property
    def temp_directory(self) -> Path:
        return Path(constants.DEFAULT_LOCAL_TMP)

    @contextmanager
    def lock_tasks(self) -> Iterator[None]:
        """Hold a file lock that serializes the tasks that Ansible runs in parallel for different hosts."""
        with (self.temp_directory / "graceful.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough once a child has inherited the file.

    def validate(self, module: Module, arguments: Obj) -> tuple[Obj, str]:
        """Return `arguments` with defaults and type conversions applied, and the validation errors as one string."""
        # With no_log, the newest ansible-core masks every word of a kubeconfig in all output, the server's name too.
        spec = {**module.spec, "kubeconfig": {"type": "raw"}}
        validation = ArgumentSpecValidator(spec, **module.constraints).validate(to_builtin_types(arguments))
        return validation.validated_parameters, " ".join(validation.error_messages)

    def perform(self, module: Module, params: Obj) -> Obj:
        environment: dict[str, Any] = {}
        self._compute_environment_string(environment)
        original_environment = dict(os.environ)
        os.environ.update({str(name): str(value) for name, value in environment.items()})
        try:
            return module.perform(params, self._build_context())
        finally:  # The next item of a loop runs in this same process.
            os.environ.clear()
            os.environ.update(original_environment)

    def _build_context(self) -> Context:
        playbook_pid = os.getppid()
        # Every change is recorded in the cluster, so it is safe to terminate all threads immediately.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)

        def exit_if_orphaned() -> None:
            if os.getppid() != playbook_pid:  # From ansible-core 2.19 on, a task outlives a cancelled playbook.
                os._exit(1)

        return Context(
            check_mode=bool(self._task.check_mode),
            temp_directory=self.temp_directory,
            print_progress=(lambda _line: None) if self._task.no_log else Display().display,
            checkpoint=exit_if_orphaned,
            pid=playbook_pid,
        )
