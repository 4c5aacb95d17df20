"""Runs ansible-playbook on this checkout, as a user would."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .api import Json, Objects
from .waiting import wait_until

CHECKOUT = Path(__file__).parents[2]
PLAYBOOK = CHECKOUT / "playbooks/node-maintenance.yml"


def copy_checkout(destination: Path) -> Path:
    """Copy the working tree, without ignored files, to `destination`."""
    file_list = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=CHECKOUT
    )
    for name in set(os.fsdecode(file_list).split("\0")[:-1]):
        if os.path.lexists(CHECKOUT / name):
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, destination / name, follow_symlinks=False)
    return destination


def find_processes_by_env(variable: str) -> list[Path]:
    """Return the /proc directories of ansible-playbook processes whose environment has `variable` (NAME=value)."""
    processes = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ansible = b"ansible-playbook" in (process / "cmdline").read_bytes()
            if is_ansible and variable.encode() in (process / "environ").read_bytes().split(b"\0"):
                processes.append(process)
    return processes


class Line(NamedTuple):
    seconds: float  # Since the run began.
    text: str


class Run:
    """One ansible-playbook process. Standard error is part of its output."""

    def __init__(self, command: Sequence[str], directory: Path, env: Mapping[str, str], record: Path) -> None:
        self.directory = directory
        self.lines: list[Line] = []
        self.seconds = 0.0
        self._record = record
        self._start_time = time.monotonic()
        self.process = subprocess.Popen(
            command,
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __repr__(self) -> str:
        return f"<Run rc={self.rc}>"

    @property
    def rc(self) -> int | None:
        return self.process.poll()

    @property
    def output(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def stats(self) -> Json:
        """The data collected by set_stats."""
        return next((entry["stats"] for entry in self._read_entries() if "stats" in entry), {})

    @property
    def summary(self) -> Json:
        """The role's summary of the run."""
        return self.stats["node_maintenance"]["summary"]

    @property
    def message(self) -> str:
        return self.summary["message"]

    @property
    def statuses(self) -> dict[str, str]:
        return {node["name"]: node["status"] for node in self.summary["nodes"]}

    @property
    def report(self) -> Path:
        """The directory of the role's report."""
        return Path(self.get_results("Report the result")[-1]["path"])

    @property
    def result(self) -> Json:
        """The result of the last task that ran."""
        results = self.get_results()
        assert results, f"no task ran:\n{self.output}"
        return results[-1]

    def get_results(self, task: str = "") -> Objects:
        """Return the results of the executed tasks that have `task` in their name or module."""
        entries = [entry for entry in self._read_entries() if "result" in entry]
        return [entry["result"] for entry in entries if task in entry["name"] or task in entry["action"]]

    def list_processes(self) -> list[Path]:
        """Return the running processes of this playbook, identified by their LAB_RECORD variable."""
        return find_processes_by_env(f"LAB_RECORD={self._record}")

    def find_coordinator(self) -> int:
        """Return the process ID of the coordinator: the child of its detached supervisor."""
        parent_ids = {
            int(process.name): int((process / "stat").read_text().rpartition(")")[2].split()[1])
            for process in self.list_processes()
        }
        roots = {pid for pid, parent_id in parent_ids.items() if parent_id not in parent_ids} - {self.process.pid}
        [coordinator] = [pid for pid, parent_id in parent_ids.items() if parent_id in roots]
        return coordinator

    def wait(self, timeout: float = 300) -> Run:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.send_signal(signal.SIGKILL)
            raise
        self.seconds = self.seconds or time.monotonic() - self._start_time
        self._reader.join(2)  # A worker that outlives the playbook keeps the pipe open.
        return self

    def wait_for(self, pattern: str, timeout: float = 60) -> Line:
        """Wait for and return the first output line that matches the regular expression `pattern`."""

        def match() -> Line | None:
            has_ended = not self._reader.is_alive()
            line = next((line for line in self.lines if re.search(pattern, line.text)), None)
            assert line or not has_ended, f"the run ended without printing {pattern!r}"
            return line

        return wait_until(match, timeout, f"a line with {pattern!r}", interval=0.05)

    def send_signal(self, number: int, *, group: bool = True) -> None:
        """Signal the process group, as a terminal does, or else the playbook's process alone."""
        if self.rc is None:
            with suppress(ProcessLookupError):
                (os.killpg if group else os.kill)(self.process.pid, number)

    def kill_all(self) -> None:
        """Kill the playbook, its workers and its coordinator at once, as a power failure would."""
        while processes := self.list_processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):  # No process may react to the end of another.
                for process in processes:
                    with suppress(ProcessLookupError):
                        os.kill(int(process.name), number)
        self.send_signal(signal.SIGKILL)

    def _read(self) -> None:
        with self.process.stdout as output:
            for text in output:
                self.lines.append(Line(time.monotonic() - self._start_time, text.rstrip("\n")))

    def _read_entries(self) -> Objects:
        return [json.loads(line) for line in self._record.read_text().splitlines()] if self._record.exists() else []


class Ansible:
    """Runs playbooks with `directory` as working directory and home. A failed run does not raise: check `rc`."""

    def __init__(self, kubeconfig: Path, directory: Path) -> None:
        self.kubeconfig = kubeconfig
        self.directory = directory
        self.runs: list[Run] = []
        self.bin = Path(os.environ.get("LAB_ANSIBLE_BIN") or Path(sys.executable).parent).absolute()

    def build_environment(self) -> dict[str, str]:
        return {
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.directory),
            "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "K8S_AUTH_KUBECONFIG": str(self.kubeconfig),
            "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / "playbooks/collections"),
            "ANSIBLE_ASYNC_DIR": str(self.directory / ".ansible_async"),  # A module's ~ is not this HOME.
            "ANSIBLE_LOCALHOST_WARNING": "false",
            "ANSIBLE_INVENTORY_UNPARSED_WARNING": "false",
        }

    def run_playbook(
        self,
        variables: Json | None = None,
        *,
        path: Path | str = PLAYBOOK,
        args: Sequence[str] = (),
        check: bool = False,
        inventory: Path | None = None,
        kubeconfig: Path | None = None,
        env: Mapping[str, str | None] | None = None,
        background: bool = False,
        timeout: float = 300,
    ) -> Run:
        """Run a playbook with extra variables. `check` is Ansible's check mode; None in `env` unsets."""
        record = self._create_temp_file(".jsonl")
        command = [str(self.bin / "ansible-playbook"), str(path), *map(str, args)]
        command += ["--extra-vars", json.dumps(variables, default=str)] if variables else []
        command += ["--check"] if check else []
        command += ["--inventory", str(inventory)] if inventory else []
        environment = {
            **self.build_environment(),
            "K8S_AUTH_KUBECONFIG": kubeconfig or self.kubeconfig,
            "ANSIBLE_CALLBACK_PLUGINS": Path(__file__).with_name("callback_plugins"),
            "LAB_RECORD": record,
            **(env or {}),
        }
        run = Run(
            command,
            self.directory,
            {name: str(value) for name, value in environment.items() if value is not None},
            record,
        )
        self.runs.append(run)
        return run if background else run.wait(timeout)

    def run_maintenance(self, nodes: str | Sequence[str], variables: Json | None = None, **options: Any) -> Run:
        """Run the collection's playbook on `nodes`. Keys of `variables` get the prefix node_maintenance_."""
        settings = {"nodes": nodes, **(variables or {})}
        return self.run_playbook({f"node_maintenance_{name}": value for name, value in settings.items()}, **options)

    def run_tasks(
        self, tasks: Objects, variables: Json | None = None, *, play: Json | None = None, **options: Any
    ) -> Run:
        """Run tasks on localhost. `play` adds to the play's keywords, or replaces them."""
        path = self._create_temp_file(".yml")
        content = [{"hosts": "localhost", "gather_facts": False, "tasks": tasks, **(play or {})}]
        path.write_text(json.dumps(content, default=str, ensure_ascii=False), encoding="utf-8")
        return self.run_playbook(variables, path=path, **options)

    def start_module(self, module: str, arguments: Json | None = None, **options: Any) -> Run:
        """Start one module in the background. A short name is one of this collection."""
        name = module if "." in module else f"graceful.k8s.{module}"
        return self.run_tasks([{name: arguments or {}}], background=True, **options)

    def run_module(self, module: str, arguments: Json | None = None, *, timeout: float = 300, **options: Any) -> Json:
        """Run one module and return its result, which always has `failed` and `changed`."""
        return self.start_module(module, arguments, **options).wait(timeout).result

    def close(self) -> None:
        for run in self.runs:
            run.kill_all()
            run.wait()

    def _create_temp_file(self, suffix: str) -> Path:
        directory = self.directory / ".lab"
        directory.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=directory, suffix=suffix, delete=False) as file:
            return Path(file.name)
