from ..module_utils._modules.maintenance_info import MODULE
from ..plugin_utils._module_action import ModuleAction


class ActionModule(ModuleAction):
    module = MODULE
