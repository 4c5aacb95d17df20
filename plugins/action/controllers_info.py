from ..module_utils._modules.controllers_info import MODULE
from ..plugin_utils._module_action import ModuleAction


class ActionModule(ModuleAction):
    module = MODULE
