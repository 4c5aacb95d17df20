"""The coordinator: it owns the current run, and serves the role's steps concurrently."""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ....module_utils._errors import CancelledError, MaintenanceError
from ....module_utils._inputs import parse_names
from ..options import TargetState, parse_state
from ..play import Play
from ..run import Run
from ..run_context import RunContext
from ..step_context import StepContext
from ..steps import admission, begin, drain, finalize, prepare, report, restore, scheduling, switchover, task_results

if TYPE_CHECKING:
    from collections.abc import Callable
    from multiprocessing.connection import Connection
    from pathlib import Path

    from ....module_utils._context import Context
    from ....module_utils._objects import Obj
    from ..kubeconfig_host.host_reader import KubeconfigHost

# In the order in which the task files call them.
STEPS: dict[str, Callable[[StepContext], Obj]] = {
    "begin": begin.begin_run,
    "prepared": prepare.record_prepare_result,
    "schedule": scheduling.schedule_nodes,
    "admit": admission.admit_batch,
    "confirm_host": admission.confirm_host,
    "drain": drain.drain_batch,
    "start_switchover": switchover.start_switchover,
    "verify_switchover": switchover.verify_switchover,
    "switchover_failed": switchover.fail_switchover,
    "drain_after_switchovers": begin.drain_after_switchovers,
    "tasks_done": task_results.handle_tasks_done,
    "reboot": task_results.reboot_node,
    "tasks_failed": task_results.handle_tasks_failed,
    "restore": restore.restore_batch,
    "recover": restore.recover_batch,
    "hosts_ended": admission.handle_ended_hosts,
    "finalize": finalize.finalize_run,
    "report": report.report_run,
    "fail": report.fail_run,
}
_RESULT_AFTER_FAILURE: Obj = {
    "state": "failed",
    "nodes": [],
    "jobs": {},
    "batches": [],
    "window_hosts": [],
    "reboot": False,
}
_CANCEL_TIMEOUT_SECONDS = 15  # For the requests that are in flight.


class Coordinator:
    """Serves the runs of one playbook, one after the other."""

    def __init__(self, context: Context, on_lock_change: Callable[[object], None], socket_directory: Path) -> None:
        self._context, self._on_lock_change, self._socket_directory = context, on_lock_change, socket_directory
        self._kubeconfig_hosts: dict[tuple[str, str], KubeconfigHost] = {}  # By play key and host name.
        self._current: RunContext | None = None
        self._run_count = 0
        self._last_play: Play | None = None
        self._begin_lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._is_shutting_down = False

    def serve_request(self, connection: Connection) -> None:
        self._threads.add(threading.current_thread())
        with connection, suppress(EOFError, ConnectionError):
            request = connection.recv()
            try:
                connection.send(self._run_request(request, Play(connection, **request["play"])))
            except (MaintenanceError, ModuleNotFoundError) as error:
                connection.send(error)
        self._threads.discard(threading.current_thread())

    def shut_down(self) -> None:
        """Stop all steps. If the run is unfinished, roll it back and report it."""
        self._is_shutting_down, current = True, self._current
        if current is None or self._last_play is None:
            return
        current.cancel()
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        for thread in list(self._threads):
            thread.join(max(deadline - time.monotonic(), 0))
        current.presurges.cancel()
        current.begin_rollback()
        report.report_cancelled_run(StepContext(current, {}, self._last_play))

    def _run_request(self, request: Obj, play: Play) -> Obj:
        if request["step"] == "read_kubeconfig":
            return self._read_kubeconfig_host(play)
        if request["step"] != "begin":
            return self._run_step(request, play)
        with self._begin_lock:  # Under host_pinned every host calls it.
            self._select_run(request, play)
            return self._run_step(request, play)

    def _read_kubeconfig_host(self, play: Play) -> Obj:
        """Keep the host's kubeconfig for the next run. It stays out of the result, which Ansible may print or cache."""
        key = (play.key, play.delegate_host)
        with self._begin_lock:  # Under host_pinned every host calls it, and so does every serial group of a cycle.
            is_continued = play.slides or bool(self._current and self._current.holds_lock)
            if not (is_continued and key in self._kubeconfig_hosts):
                self._kubeconfig_hosts[key] = play.read_kubeconfig_host()
        return {}

    def _select_run(self, request: Obj, play: Play) -> None:
        """Start a new run, unless the request's hosts continue a cycle or the previous run has not ended."""
        params, current = request["params"], self._current
        state, nodes = parse_state(params), () if play.slides else parse_names(params["nodes"])
        key = json.dumps([play.key, state, params["selector"], params["tasks"], params["reboot"], nodes])
        is_same_cycle = current and state is TargetState.MAINTAINED and current.run.key == key
        if current and is_same_cycle and current.run.play_hosts.begun.isdisjoint(play.requesting_hosts):
            return
        if current and current.holds_lock:
            message = "An earlier play ended during its cycle, so this play did not start. Run the playbook again."
            current.run.failures.append(message)
            return
        if current:
            current.close()
        os.environ.clear()
        os.environ.update(request["environment"])
        self._run_count += 1
        context = replace(
            self._context,
            check_mode=request["check_mode"],
            secret_values=request["secret_values"],
            print_progress=(lambda _line: None) if request["no_log"] else self._print_progress,
            checkpoint=lambda: None,
        )
        run = Run(key, f"{context.run_id}.{self._run_count}", state.value)
        hosts = [self._kubeconfig_hosts[play.key, name] for name in request["kubeconfig_hosts"]]
        self._current = RunContext(params, context, run, self._on_lock_change, hosts, self._socket_directory)

    def _print_progress(self, line: str) -> None:
        if not self._is_shutting_down:  # Ansible no longer reads its display queue.
            self._context.print_progress(line)

    def _run_step(self, request: Obj, play: Play) -> Obj:
        """Record a failure in the run instead of failing the task, so that the other nodes and the report proceed."""
        if self._current is None:
            raise MaintenanceError(f"The step {request['step']} needs a run: use the role node_maintenance.")
        step, self._last_play = StepContext(self._current, request, play), play
        step.run.play_hosts.lost.update(play.lost_hosts)
        if play.slides and play.host:
            step.run.play_hosts.window_play_key = play.key
        try:
            return STEPS[request["step"]](step)
        except switchover.SwitchoversRequired as required:
            return {"state": step.run.state, "switchovers": required.jobs}
        except (ModuleNotFoundError, CancelledError):
            raise
        except Exception as error:
            unexpected = MaintenanceError(f"Unexpected {error!r} in the step {request['step']}.")
            if request["step"] in ("finalize", "report"):  # No later step would show the failure.
                raise (error if isinstance(error, MaintenanceError) else unexpected) from None
            step.record_failure(error if isinstance(error, MaintenanceError) else unexpected, step.affected_nodes)
            return dict(_RESULT_AFTER_FAILURE)
        finally:
            step.event_log.clear_status()
