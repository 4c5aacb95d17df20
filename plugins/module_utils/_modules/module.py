"""The definition of a module, shared by in-process execution and execution on a host."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ansible.module_utils.basic import AnsibleModule, missing_required_lib
from ansible.module_utils.parsing.convert_bool import boolean

from .._context import Context
from .._errors import MaintenanceError
from .._inputs import parse_names
from .._kube.client import Client
from .._kube.connection import Credentials
from .._objects import Obj
from .._secrets import find_secret_values

if TYPE_CHECKING:
    from collections.abc import Callable

_PROXY_HEADERS = {
    "proxy_basic_auth": {"type": "str", "no_log": True},
    "basic_auth": {"type": "str", "no_log": True},
    "user_agent": {"type": "str"},
}
CONNECTION_SPEC: Obj = {
    "kubeconfig": {"type": "raw", "no_log": True},
    "context": {"type": "str"},
    "host": {"type": "str"},
    "api_key": {"type": "str", "no_log": True},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "validate_certs": {"type": "bool", "aliases": ["verify_ssl"]},
    "ca_cert": {"type": "path", "aliases": ["ssl_ca_cert"]},
    "client_cert": {"type": "path", "aliases": ["cert_file"]},
    "client_key": {"type": "path", "aliases": ["key_file"], "no_log": True},
    "proxy": {"type": "str", "no_log": True},
    "no_proxy": {"type": "str"},
    "proxy_headers": {"type": "dict", "options": _PROXY_HEADERS},
    "persist_config": {"type": "bool"},
    "impersonate_user": {"type": "str"},
    "impersonate_groups": {"type": "list", "elements": "str"},
}
_ROUTING_OPTIONS = ("proxy", "no_proxy", "impersonate_user", "impersonate_groups", "persist_config")


@dataclass(frozen=True)
class Module:
    """A module's options and entry point. `constraints` are keyword arguments for AnsibleModule."""

    options: Obj
    run: Callable[[Obj, Context], Obj]
    constraints: Obj = field(default_factory=dict)

    @property
    def spec(self) -> Obj:
        return {**CONNECTION_SPEC, **self.options}

    def perform(self, params: Obj, context: Context) -> Obj:
        environment = {name: value for name, value in os.environ.items() if name.startswith("K8S_AUTH_")}
        context = replace(context, secret_values=find_secret_values({**params, **environment}))
        try:
            result = self.run(params, context)
        except MaintenanceError as error:
            result = {**error.result, "failed": True, "msg": str(error)}
        except ModuleNotFoundError as error:
            library = str(error.name).partition(".")[0]
            is_kubernetes_dependency = library in ("urllib3", "durationpy", "dateutil", "requests")
            result = {
                "failed": True,
                "msg": missing_required_lib("kubernetes" if is_kubernetes_dependency else library),
            }
        if "msg" in result:
            result["msg"] = context.mask_secrets(result["msg"])
        return {"changed": False, **result}


def connect(params: Obj, context: Context) -> Client:
    return Client(Credentials(apply_environment_defaults(params), context.temp_directory), context.checkpoint)


def apply_environment_defaults(params: Obj) -> Obj:
    """Return the connection options in `params`, with unset ones read from K8S_AUTH_* variables."""
    options = {name: params.get(name) for name in CONNECTION_SPEC}
    # An explicit kubeconfig or context takes precedence over a host and token in the environment.
    has_explicit_cluster = (options["kubeconfig"] or options["context"]) and not options["host"]
    for name, spec in CONNECTION_SPEC.items():
        is_ignored = has_explicit_cluster and name not in (*_ROUTING_OPTIONS, "kubeconfig", "context")
        variables = [f"K8S_AUTH_{alias.upper()}" for alias in (name, *spec.get("aliases", ()))]
        text = next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), None)
        if options[name] not in (None, "") or text is None or is_ignored or spec["type"] == "dict":
            continue
        try:
            options[name] = {"bool": boolean, "list": parse_names}.get(spec["type"], str)(text)
        except TypeError:
            raise MaintenanceError(f"{' or '.join(variables)} must be true or false, not {text!r}.") from None
    from_environment = {name: os.environ.get(f"K8S_AUTH_PROXY_HEADERS_{name.upper()}") for name in _PROXY_HEADERS}
    options["proxy_headers"] = options["proxy_headers"] or from_environment
    return options


def run_as_module(module: Module) -> None:
    ansible = AnsibleModule(module.spec, supports_check_mode=True, **module.constraints)
    params = dict(ansible.params)
    # Ansible would mask every value of a kubeconfig, such as "default", wherever it occurs in a result.
    # Results never contain credentials, so it is enough to remove them from the returned invocation.
    for name, spec in CONNECTION_SPEC.items():
        for alias in (name, *spec.get("aliases", ())):
            ansible.params.pop(alias, None)
    ansible.no_log_values.clear()
    result = module.perform(params, Context(check_mode=ansible.check_mode, temp_directory=Path(ansible.tmpdir)))
    if result.pop("failed", False):
        ansible.fail_json(**result)
    ansible.exit_json(**result)
