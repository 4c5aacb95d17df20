"""Passes task results and set_stats data to the lab's runner, without adding a task to the play."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "lab_record"

    def v2_runner_on_ok(self, result: Any) -> None:
        self._record_task(result, failed=False)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self._record_task(result, failed=True)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._record_task(result, failed=True)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._record({"stats": stats.custom.get("_run", {})})

    def _record_task(self, result: Any, failed: bool) -> None:
        task = result._task
        outcome = {"changed": False, **result._result, "failed": failed}
        self._record({"name": task.name, "action": task.action, "host": result._host.name, "result": outcome})

    def _record(self, entry: dict[str, Any]) -> None:
        line = json.dumps(entry, default=lambda value: dict(value) if isinstance(value, Mapping) else str(value))
        with open(os.environ["LAB_RECORD"], "a", encoding="utf-8") as record:
            record.write(line + "\n")
