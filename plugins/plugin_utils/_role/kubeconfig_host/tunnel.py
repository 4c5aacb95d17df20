"""Forwards a private Unix socket to an API server, with an ssh process that cannot outlive this one."""

from __future__ import annotations

import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ....module_utils._text import sanitize_line

if TYPE_CHECKING:
    from pathlib import Path

    from .kubeconfig import ApiAddress

_CONNECT_TIMEOUT_SECONDS = 15
# These precede the inventory's arguments, because ssh uses the first value of each option. A shared ControlMaster would
# outlive the run, and Ansible may close it at any time.
SSH_OVERRIDES = (
    "-oControlMaster=no",
    "-oControlPath=none",
    "-oConnectionAttempts=1",
    f"-oConnectTimeout={_CONNECT_TIMEOUT_SECONDS}",
    "-oServerAliveInterval=5",
    "-oServerAliveCountMax=3",
    "-oClearAllForwardings=no",
    "-oStreamLocalBindUnlink=yes",
    "-oLogLevel=INFO",
)
_START_TIMEOUT_SECONDS = 2 * _CONNECT_TIMEOUT_SECONDS  # For a jump host and the host.
_RESTART_DELAY_SECONDS = 2
_RESTART_DELAY_AFTER_DENIAL_SECONDS = 60  # Frequent failed logins can lock the account.


@dataclass(frozen=True)
class SshCommand:
    """How Ansible runs ssh for a host. `arguments` has the program and its options."""

    arguments: tuple[str, ...]
    destination: str
    environment: dict[str, str] = field(repr=False)  # May hold the password.


class Tunnel:
    """A thread-safe path to `address`. Without a `command`, the host is the controller and no process is needed."""

    def __init__(self, command: SshCommand | None, address: ApiAddress, directory: Path) -> None:
        self._command, self.address = command, address
        self._socket_path = directory / secrets.token_hex(4)
        self._log_path = self._socket_path.with_suffix(".log")
        self._process: subprocess.Popen[bytes] | None = None
        self._start_time = float("-inf")
        self._is_closed = False
        self._lock = threading.RLock()

    def start(self) -> None:
        """Start ssh without waiting for it, unless it is running or was started too recently."""
        with self._lock:
            if not self._command or self._is_closed or self._is_running:
                return
            was_denied = "Permission denied" in self.read_log()
            delay = _RESTART_DELAY_AFTER_DENIAL_SECONDS if was_denied else _RESTART_DELAY_SECONDS
            if time.monotonic() < self._start_time + delay:
                return
            self.stop()
            self._start_time = time.monotonic()
            # `cat` ends when its input is closed, so ssh exits even if this process is killed.
            forwarding = ["-Tax", "-L", f"{self._socket_path}:{self.address}", "--", self._command.destination, "cat"]
            with self._log_path.open("wb") as log:
                try:
                    self._process = subprocess.Popen(
                        [*self._command.arguments, *forwarding],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        stderr=log,
                        env={**os.environ, **self._command.environment},
                        start_new_session=True,  # So that `stop` also ends a ProxyCommand.
                    )
                except OSError as error:
                    log.write(str(error).encode())

    def wait_until_started(self) -> None:
        """Wait until ssh has logged in or has failed to."""
        while self._is_running and time.monotonic() < self._start_time + _START_TIMEOUT_SECONDS:
            if self._socket_path.exists():
                return
            time.sleep(0.02)

    def stop(self) -> None:
        """End ssh, which fails the requests in flight. `start` may follow."""
        with self._lock:
            if process := self._process:
                if self._is_running:
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
            self._process = None
            self._socket_path.unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.stop()

    def open_socket(self, timeout: float) -> tuple[socket.socket, str]:
        """The Dialer of this tunnel."""
        if not self._command:
            return socket.create_connection((self.address.host, self.address.port), timeout), self.address.server_name
        unix_socket = socket.socket(socket.AF_UNIX)
        try:
            unix_socket.connect(str(self._socket_path))  # Before the timeout is set, so that a full backlog blocks.
        except OSError:
            unix_socket.close()
            cause = sanitize_line(self.read_log())[-300:] or "it has not logged in yet"
            raise OSError(f"ssh to {self._command.destination} is down: {cause}") from None
        unix_socket.settimeout(timeout)
        return unix_socket, self.address.server_name

    def read_log(self) -> str:
        """Return what the latest ssh process has printed to stderr."""
        with suppress(OSError):
            return self._log_path.read_text(errors="replace")
        return ""

    @property
    def _is_running(self) -> bool:
        process = self._process
        return process is not None and process.poll() is None
