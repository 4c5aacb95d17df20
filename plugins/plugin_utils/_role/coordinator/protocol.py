"""The messages between the role's tasks and the coordinator. Each task uses one connection for one request.

While it serves a request, the coordinator can call back into the task for what only Ansible can do.
"""

from __future__ import annotations

from dataclasses import dataclass
from multiprocessing.connection import Client
from typing import TYPE_CHECKING, Any

from ....module_utils._errors import MaintenanceError

if TYPE_CHECKING:
    from collections.abc import Callable
    from multiprocessing.connection import Connection

    from ....module_utils._objects import Obj

_POLL_SECONDS = 0.1
_COORDINATOR_LOST = (
    "The coordinator process of this run has exited, so no further task or reboot starts. "
    "Run the same command again to continue."
)


@dataclass(frozen=True)
class Callback:
    """Asks the task to call the method `name` of its AnsibleBridge."""

    name: str
    arguments: tuple[object, ...]


def send_request(
    address: str, request: Obj, bridge: object = None, checkpoint: Callable[[], None] = lambda: None
) -> Obj:
    """Send `request` and return its result. `bridge` serves the callbacks, and `checkpoint` runs while waiting."""
    try:
        with Client(address, "AF_UNIX") as connection:
            connection.send(request)
            while True:
                while not connection.poll(_POLL_SECONDS):
                    checkpoint()
                message = connection.recv()
                if not isinstance(message, Callback):
                    return dict(_unwrap(message))
                try:
                    connection.send(getattr(bridge, message.name)(*message.arguments))
                except MaintenanceError as error:
                    connection.send(error)
    except (EOFError, ConnectionError):
        raise MaintenanceError(_COORDINATOR_LOST) from None


def invoke_callback(connection: Connection, name: str, *arguments: object) -> Any:
    """Call the method `name` in the task at the other end of `connection`, and return its result."""
    try:
        connection.send(Callback(name, arguments))
        return _unwrap(connection.recv())
    except (EOFError, ConnectionError):
        raise MaintenanceError("The Ansible task of this step has ended.") from None


def _unwrap(message: object) -> Any:
    if isinstance(message, Exception):
        raise message
    return message
