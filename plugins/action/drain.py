from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING

from ..module_utils._modules.drain import MODULE
from ..plugin_utils._module_action import ModuleAction

if TYPE_CHECKING:
    from ..module_utils._objects import Obj


class ActionModule(ModuleAction):
    module = MODULE

    def dispatch(self, task_vars: Obj) -> Obj:
        # One playbook's drains share its lock, so they must not overlap.
        with self.lock_tasks() if self.can_run_in_process() else nullcontext():
            return super().dispatch(task_vars)
