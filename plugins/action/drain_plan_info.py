from ..module_utils._tasks.drain_plan_info import TASK
from ..plugin_utils._module_action import ModuleAction


class ActionModule(ModuleAction):
    task = TASK
