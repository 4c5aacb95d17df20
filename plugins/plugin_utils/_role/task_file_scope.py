"""Binds handler notifications and facts to the node whose task file made them.

Ansible keeps one list of notifications per play host, and runs it on that host at the end of the play. It has no
public way to defer, discard or delegate them, so this module edits the PlayIterator. That works only in the playbook's
main process, where Ansible evaluates the condition of a `meta` task.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any
from weakref import WeakKeyDictionary

from ansible import template
from ansible.errors import AnsibleError
from ansible.plugins.strategy import StrategyBase
from ansible.utils.display import Display

from ...module_utils._text import format_truncated_list

_ACTIVE_JOB = "_node_maintenance_active_job"
# These run while the node is in service, so their handlers wait for the drain.
_FILES_BEFORE_DRAIN = ("prepare_tasks", "before_drain_tasks")
# From ansible-core 2.19 on, only a string that is marked as trusted is rendered.
_trust_as_template = getattr(template, "trust_as_template", str)


class PreparedFacts:
    """One play host may run the task files of several nodes. Each node keeps the facts that its prepare_tasks set."""

    def __init__(self, host_facts: dict[str, Any]) -> None:
        self._initial_facts = dict(host_facts)
        self._facts_by_node: dict[str, dict[str, Any]] = {}
        self._names: set[str] = set()
        self._facts_at_entry: dict[str, Any] = {}

    def load(self, node: str, host_facts: dict[str, Any]) -> None:
        node_facts = self._facts_by_node.get(node, self._initial_facts)
        for name in self._names:
            host_facts.pop(name, None)
        host_facts.update({name: node_facts[name] for name in self._names if name in node_facts})
        self._facts_at_entry = dict(host_facts)

    def save(self, node: str, option: str, host_facts: dict[str, Any]) -> None:
        if option == "prepare_tasks":
            self._names.update(name for name, fact in host_facts.items() if fact is not self._facts_at_entry.get(name))
        self._facts_by_node[node] = dict(host_facts)


class TaskFileScopes:
    """The state of one serial group. Each method returns whether Ansible must flush the host's handlers now."""

    def __init__(self) -> None:
        self._play_notifications: dict[str, list[str]] = {}  # By play host, while it runs a task file.
        self._deferred_notifications: dict[str, list[str]] = defaultdict(list)  # By node.
        self._prepared_facts: dict[str, PreparedFacts] = {}  # By play host.
        self._original_attributes: list[tuple[Any, Any, Any]] = []  # A handler block, its delegate_to and its vars.

    def enter(self, iterator: Any, host: str, job: dict[str, str], option: str) -> bool:
        """Save the notifications that the play made before the role, and direct all handlers to the job's host."""
        self._play_notifications[host] = _pop_notifications(iterator, host)
        facts = _get_facts(iterator, host)
        facts[_ACTIVE_JOB] = job
        if job["node"]:
            self._prepared_facts.setdefault(host, PreparedFacts(facts)).load(job["node"], facts)
        self._delegate_handlers(iterator)
        return True  # No notification is left, so nothing runs.

    def finish(self, iterator: Any, host: str, job: dict[str, str], option: str) -> bool:
        """Run or defer the handlers of a task file that has ended. After a failure, only force_handlers runs them."""
        state, node = iterator.get_state_for_host(host), job["node"]
        has_failed = bool(iterator.get_active_state(state).fail_state)
        if option in _FILES_BEFORE_DRAIN:
            if not has_failed and (notifications := _pop_notifications(iterator, host)):
                self._deferred_notifications[node] += notifications
                Display().display(
                    f"{node}: handlers deferred until the node is drained: {format_truncated_list(notifications)}"
                )
            return False
        if option == "tasks":
            for notification in self._deferred_notifications.pop(node, ()):
                iterator.add_notification(host, notification)
        return not has_failed or bool(iterator._play.force_handlers)

    def exit(self, iterator: Any, host: str, job: dict[str, str], option: str) -> bool:
        """Discard the notifications that a failure left, and restore those of the play."""
        discarded = _pop_notifications(iterator, host)
        for handler in iterator.handlers:
            if any(notified.name == host for notified in handler.notified_hosts):
                handler.notified_hosts = [notified for notified in handler.notified_hosts if notified.name != host]
                discarded.append(handler.get_name())
        # After a failed handler, Ansible would begin the next flush at the handler that follows it.
        iterator.get_state_for_host(host).cur_handlers_task = 0
        if discarded:
            Display().warning(
                f"{option} failed on {job['node'] or job['host']}, so these handlers did not run: "
                f"{format_truncated_list(discarded)}. A rerun notifies them only if their tasks report a change again."
            )
        for notification in self._play_notifications.pop(host, ()):
            iterator.add_notification(host, notification)
        facts = _get_facts(iterator, host)
        if job["node"]:
            self._prepared_facts[host].save(job["node"], option, facts)
        facts[_ACTIVE_JOB] = {}
        for block, delegate_to, variables in self._original_attributes:
            block.delegate_to, block.vars = delegate_to, variables
        self._original_attributes.clear()
        return False

    def _delegate_handlers(self, iterator: Any) -> None:
        """The handlers of a role that a task file includes inherit both attributes. Those of the play do not."""
        delegate_to = _trust_as_template(f"{{{{ {_ACTIVE_JOB}.host | default(inventory_hostname) }}}}")
        node = _trust_as_template(f"{{{{ {_ACTIVE_JOB}.node }}}}")
        for block in (handler._parent for handler in iterator.handlers):
            if not block.delegate_to:
                self._original_attributes.append((block, block.delegate_to, block.vars))
                block.delegate_to, block.vars = delegate_to, {**block.vars, "node_maintenance_node": node}


_SCOPES: WeakKeyDictionary[Any, TaskFileScopes] = WeakKeyDictionary()


def apply_transition(transition: str, host: str, job: dict[str, str], option: str) -> bool:
    """Call the TaskFileScopes method named `transition` for the current serial group."""
    _strategy, iterator = find_strategy()
    scopes = _SCOPES.setdefault(iterator, TaskFileScopes())
    methods = {"enter": scopes.enter, "finish": scopes.finish, "exit": scopes.exit}
    return methods[transition](iterator, host, job, option)


def find_strategy() -> tuple[Any, Any]:
    """Return the strategy plugin that runs the current play, and its PlayIterator."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "run" and isinstance(frame.f_locals.get("self"), StrategyBase):
            return frame.f_locals["self"], frame.f_locals["iterator"]
    raise AnsibleError("This lookup of graceful.k8s works only inside the role node_maintenance.")


def _get_facts(iterator: Any, host: str) -> Any:
    """Return the mutable dict of what set_fact and register have stored for the host."""
    return iterator._variable_manager._nonpersistent_fact_cache[host]


def _pop_notifications(iterator: Any, host: str) -> list[str]:
    state = iterator.get_state_for_host(host)
    notifications, state.handler_notifications = state.handler_notifications, []
    return list(notifications)
