"""Makes a connection pool get its sockets from a function, such as one that connects to an SSH tunnel."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from urllib3 import PoolManager

# Receives a timeout. Returns a connected socket, and the name that the server's certificate must have.
Dialer = Callable[[float], tuple[socket.socket, str]]


def install_dialer(pool: PoolManager, dialer: Dialer) -> None:
    """Make `pool` call `dialer` instead of connecting to a URL's address. TLS still ends in this process."""
    from urllib3.connection import HTTPSConnection
    from urllib3.connectionpool import HTTPSConnectionPool
    from urllib3.exceptions import ProtocolError

    class DialedConnection(HTTPSConnection):
        def _new_conn(self) -> socket.socket:
            try:
                connected_socket, self.server_hostname = dialer(float(self.timeout or 0))
            except OSError as error:
                raise ProtocolError(str(error)) from None
            return connected_socket

    class DialedPool(HTTPSConnectionPool):
        ConnectionCls = DialedConnection

    pool.pool_classes_by_scheme = {"https": DialedPool}
