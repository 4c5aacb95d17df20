"""The action plugin of every module: runs it in-process for a local connection, and otherwise on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from ._action import HAS_KUBERNETES, InProcessAction

if TYPE_CHECKING:
    from ..module_utils._modules.module import Module
    from ..module_utils._objects import Obj


class ModuleAction(InProcessAction):
    """The base class of each module's action plugin.

    With an action plugin of the same name, a module is imported once per playbook instead of once per task, and its
    module_defaults stay separate from those of other modules.
    """

    _supports_async = True
    module: ClassVar[Module]

    def run(self, tmp: None = None, task_vars: Obj | None = None) -> Obj:
        super().run(tmp, task_vars)
        return self.dispatch(task_vars or {})

    def dispatch(self, task_vars: Obj) -> Obj:
        if self.can_run_in_process():
            params, error = self.validate(self.module, self._task.args)
            return {"failed": True, "msg": error} if error else self.perform(self.module, params)
        try:
            result: Obj = self._execute_module(task_vars=task_vars, wrap_async=bool(self._task.async_val))
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        return result

    def can_run_in_process(self) -> bool:
        is_local = self._connection.transport == "local" and not self._connection.become
        return is_local and HAS_KUBERNETES and not self._task.async_val
