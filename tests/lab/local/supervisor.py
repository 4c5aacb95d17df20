"""The parent of all a lab's processes. It reboots nodes, and removes the lab when its owner exits."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..waiting import wait_until
from . import cgroups

REBOOT_STATUS = 75  # See boot.sh.
REBOOT_SECONDS = 1.0


def launch(directory: Path, detach: bool) -> None:
    with (directory / "supervisor.log").open("w") as log:
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                f"import {__name__} as supervisor; supervisor.main()",
                directory,
                "0" if detach else str(os.getpid()),
            ],
            cwd=Path(__file__).parents[3],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # A Ctrl-C sent to the owner must not interrupt the cleanup.
        )
    wait_until(lambda: call(directory, "is_running"), 60, "the lab's supervisor", interval=0.05, ignore=(OSError,))


def call(directory: Path, method: str, *arguments: Any) -> Any:
    """Run a method of the Supervisor that serves `directory`."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(directory / "supervisor.sock"))
        connection.sendall(json.dumps([method, arguments], default=str).encode() + b"\n")
        error, result = json.loads(connection.makefile().readline())
    if error:
        raise RuntimeError(f"{method}{arguments}: {error}")
    return result


class Supervisor:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.commands: dict[str, list[str]] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.reboots: dict[str, tuple[float, list[str]]] = {}
        self.start_times: dict[str, float] = {}
        self.finished = False

    def is_running(self) -> bool:
        return True

    def add(self, name: str, command: list[str]) -> int:
        self.commands[name] = command
        self.start(name)
        return self.processes[name].pid

    def start(self, name: str) -> None:
        self.start_times.pop(name, None)
        if name in self.processes:
            return
        environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": str(self.directory)}
        if name.startswith("node-"):
            environment["LAB_CGROUPS"] = " ".join(map(str, cgroups.create(self._get_cgroup_name(name))))
        with (self.directory / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self.commands[name]],
                cwd=self.directory,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name: str) -> None:
        self.start_times.pop(name, None)
        if process := self.processes.pop(name, None):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if name.startswith("node-"):
                wait_until(lambda: cgroups.remove(self._get_cgroup_name(name)), 30, interval=0.05, ignore=(OSError,))

    def send_signal(self, name: str, number: int) -> None:
        self.processes[name].send_signal(number)

    def set_reboot(self, node: str, seconds: float, takes_down: list[str]) -> None:
        self.reboots[node] = (seconds, takes_down)

    def clear_faults(self) -> list[str]:
        """Resume paused processes, clear the reboot settings, and return the names of stopped processes."""
        self.reboots.clear()
        for process in self.processes.values():
            process.send_signal(signal.SIGCONT)
        return [name for name in self.commands if name not in self.processes]

    def finish(self, *_: object) -> None:
        self.finished = True

    def serve(self, owner: int) -> None:
        signal.signal(signal.SIGTERM, self.finish)
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(self.directory / "supervisor.sock"))
                listener.listen()
                listener.settimeout(0.2)
                while not self.finished and owner in (0, os.getppid()):
                    with suppress(OSError, json.JSONDecodeError):  # No caller, or one that was killed.
                        self._handle_connection(listener.accept()[0])
                    self._poll_processes()
        finally:
            for name in reversed(self.commands):
                with suppress(TimeoutError):
                    self.stop(name)
            shutil.rmtree(self.directory, ignore_errors=True)

    def _handle_connection(self, connection: socket.socket) -> None:
        with connection:
            method, arguments = json.loads(connection.makefile().readline())
            try:
                response = [None, getattr(self, method)(*arguments)]
            except Exception as error:
                response = [repr(error), None]
            connection.sendall(json.dumps(response).encode() + b"\n")

    def _poll_processes(self) -> None:
        for name, process in list(self.processes.items()):
            if process.poll() == REBOOT_STATUS:
                seconds, takes_down = self.reboots.get(name, (REBOOT_SECONDS, []))
                for stopped_component in (*takes_down, name):
                    self.stop(stopped_component)
                    self.start_times[stopped_component] = time.monotonic() + seconds
            elif process.returncode is not None:
                self.stop(name)
        for name, start_time in list(self.start_times.items()):
            if start_time <= time.monotonic():
                self.start(name)

    def _get_cgroup_name(self, node: str) -> str:
        return f"lab-{os.getpid()}-{node}"


def main() -> None:
    Supervisor(Path(sys.argv[1])).serve(owner=int(sys.argv[2]))
