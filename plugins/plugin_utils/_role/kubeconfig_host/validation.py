"""Checks the options that accompany kubeconfig_host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ....module_utils._errors import MaintenanceError
from ....module_utils._modules.module import CONNECTION_SPEC
from ..options import PREFIX

if TYPE_CHECKING:
    from collections.abc import Sized

    from ....module_utils._objects import Obj

_APPLICABLE_OPTIONS = ("kubeconfig", "context", "validate_certs", "impersonate_user", "impersonate_groups")


def is_single_path(kubeconfig: object) -> bool:
    """Return True if the option `kubeconfig` is unset or one path. Any other value may hold credentials."""
    return kubeconfig is None or (isinstance(kubeconfig, str) and set(kubeconfig).isdisjoint("\n{:"))


def validate_connection_options(params: Obj, hosts: Sized) -> None:
    """Raise if kubeconfig_host is set and matches no `hosts`, or if another option contradicts it."""
    if params["kubeconfig_host"] is None:
        return
    if not hosts:
        raise MaintenanceError(
            f"{PREFIX}kubeconfig_host: {params['kubeconfig_host']!r} matches no host or group of the inventory."
        )
    if not is_single_path(params["kubeconfig"]):
        raise MaintenanceError(f"With {PREFIX}kubeconfig_host, {PREFIX}kubeconfig must be one path on that host.")
    if ignored := [PREFIX + name for name in CONNECTION_SPEC if params[name] and name not in _APPLICABLE_OPTIONS]:
        raise MaintenanceError(
            f"{', '.join(ignored)} would be ignored, because {PREFIX}kubeconfig_host takes the server and the "
            "credentials from that host's kubeconfig. Unset one of them."
        )
