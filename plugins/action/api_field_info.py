from ..module_utils._modules.api_field_info import MODULE
from ..plugin_utils._module_action import ModuleAction


class ActionModule(ModuleAction):
    module = MODULE
