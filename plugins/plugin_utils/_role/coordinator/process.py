"""Starts the coordinator: one process per playbook, in its own session so that it outlives a cancel."""

from __future__ import annotations

import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from ....module_utils._modules.module import connect
from ....module_utils._state.lease_lock import LeaseLock
from ..kubeconfig_host.route import ApiRoute
from ..run_context import STEP_THREAD
from .server import Coordinator

if TYPE_CHECKING:
    from ....module_utils._context import Context
    from ....module_utils._objects import Obj
    from ..kubeconfig_host.host_reader import KubeconfigHost

_POLL_SECONDS = 0.05
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def find_address(temp_directory: Path) -> str | None:
    """Return the path of the coordinator's socket, or None if this playbook has not started a coordinator."""
    link = temp_directory / "graceful-coordinator"
    return os.readlink(link) if link.is_symlink() else None


def start_coordinator(context: Context) -> str:
    """Fork the coordinator and return its address. The calling task must not have started a thread.

    A fork has the libraries loaded and can print through Ansible's display, unlike a new interpreter.
    """
    # Ansible's own directory may be too deep for a socket's path, or on NFS.
    directory = Path(tempfile.mkdtemp(prefix="graceful-k8s-"))
    address = str(directory / "socket")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        if os.fork() == 0:
            try:
                os.setsid()
                _supervise(listener, context, directory)
            finally:
                shutil.rmtree(directory, ignore_errors=True)
                os._exit(0)
    (context.temp_directory / "graceful-coordinator").symlink_to(address)
    return address


def _supervise(listener: socket.socket, context: Context, directory: Path) -> None:
    """Run the coordinator as a child. If it is killed, keep its Lease, since a task file may still be running."""
    for signal_number in _SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    reader, writer = Pipe(duplex=False)
    if os.fork() == 0:
        try:
            _serve(listener, Coordinator(context, writer.send, directory), context.pid)
        finally:
            os._exit(0)
    listener.close()
    writer.close()
    locked_run = None
    with suppress(EOFError):
        while True:
            locked_run = reader.recv()
    if locked_run:
        _renew_lease(context, directory, *locked_run)


def _serve(listener: socket.socket, coordinator: Coordinator, playbook_pid: int) -> None:
    """Serve each connection in a thread until the playbook exits or a signal arrives."""
    received_signals: list[int] = []
    for signal_number in _SIGNALS:
        signal.signal(signal_number, lambda number, _frame: received_signals.append(number))
    listener.settimeout(_POLL_SECONDS)
    while _is_process_alive(playbook_pid) and not received_signals:
        with suppress(TimeoutError):
            connection = Connection(listener.accept()[0].detach())
            threading.Thread(
                target=coordinator.serve_request, args=(connection,), name=STEP_THREAD, daemon=True
            ).start()
    listener.close()
    coordinator.shut_down()


def _renew_lease(
    context: Context, directory: Path, params: Obj, environment: dict[str, str], kubeconfig_hosts: list[KubeconfigHost]
) -> None:
    def has_playbook_exited(seconds: float) -> bool:
        time.sleep(seconds)
        return not _is_process_alive(context.pid)

    os.environ.update(environment)
    with ExitStack() as stack:
        if kubeconfig_hosts:  # The coordinator's tunnels have ended with it.
            route = ApiRoute(kubeconfig_hosts, params, directory, report=lambda _message: None)
            stack.callback(route.close)
            client = route.connect(context.checkpoint)
        else:
            client = connect(params, context)
        client.checkpoints.clear()
        lock = LeaseLock(client, params["lock_namespace"].strip(), context.holder)
        lock.read()
        lock.renew_until_released(lambda: "waiting for a task that outlives its coordinator", has_playbook_exited)


def _is_process_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with suppress(OSError):  # A killed process remains a zombie until its parent collects it.
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True
