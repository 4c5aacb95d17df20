"""Finds the user's task files, and refuses before any write one that could not run or would end the play."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.playbook.helpers import load_list_of_blocks
from ansible.playbook.role.include import RoleInclude

from ...module_utils._errors import MaintenanceError
from ...module_utils._text import sanitize_line
from .options import PREFIX

_END_ACTIONS = ("end_play", "end_batch", "end_host", "end_role")
_BECOME_KEYWORDS = ("become_user", "become_method", "become_exe", "become_flags", "remote_user", "connection")
_LOCKSTEP_WORDS = ("pause", "add_host", "run_once", "any_errors_fatal", *_END_ACTIONS)
_MAX_INCLUDE_DEPTH = 20
_COLLECTION = Path(__file__).resolve().parents[3]


@dataclass
class TaskFile:
    """A task file, with the files that it includes by a fixed name."""

    path: str
    uses_become: bool  # One of its tasks is certain to use become on the node's host.
    lockstep_reason: str  # Why it does not work under host_pinned, or "" if it does.
    role_path: str = ""  # Set if the user named a role, which the generated file at `path` includes.


def load_option(
    loader: Any, play: Any, option: str, given: str, playbook_directory: Path, temp_directory: Path
) -> TaskFile:
    """Load the task file `given`, or else the role of that name, through a task file in `temp_directory`."""
    directories = (playbook_directory, playbook_directory / "tasks", Path.cwd(), _COLLECTION)
    if path := next((directory / given for directory in directories if (directory / given).is_file()), None):
        return load_task_file(loader, play, option, str(path))
    # Ansible would look for roles/ beside the shipped playbook, and not in the user's project.
    for name in (given, str(Path.cwd() / "roles" / given)):
        role_path = _find_role_path(loader, play, name)
        if role_path and any(role_path.glob("tasks/main*")):
            path = temp_directory / f"role-{re.sub(r'[^a-zA-Z0-9_]', '-', role_path.name)}-{uuid.uuid4().hex[:8]}.yml"
            path.write_text(
                f"- ansible.builtin.include_role:\n    name: !unsafe {json.dumps(name, ensure_ascii=False)}\n",
                encoding="utf-8",
            )
            return replace(load_task_file(loader, play, option, str(path)), role_path=str(role_path))
    raise MaintenanceError(
        f"{PREFIX}{option}: there is no file {given} in {Path.cwd()} or {playbook_directory}, "
        "and no role of that name with a tasks/main.yml."
    )


def _find_role_path(loader: Any, play: Any, name: str) -> Path | None:
    try:
        definition = RoleInclude.load(name, play, variable_manager=play.get_variable_manager(), loader=loader)
    except AnsibleError:
        return None
    return Path(str(definition.get_role_path()))


def get_stable_path(file: str) -> str:
    """Return a path that is the same in each run of the file, even if its project was copied for that run."""
    path = Path(file).resolve()
    if path.is_relative_to(_COLLECTION):
        return f"graceful.k8s:{path.relative_to(_COLLECTION)}"
    # ansible-runner, and so AWX, sets this variable and starts the playbook in the project's directory.
    if "AWX_ISOLATED_DATA_DIR" in os.environ and path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def load_task_file(loader: Any, play: Any, option: str, file: str, depth: int = 0) -> TaskFile:
    """Parse `file` as Ansible will, and the files that it includes by a fixed name."""
    path = Path(file)
    try:
        content = loader.load_from_file(file)
        if not isinstance(content, list) or not all(isinstance(t, Mapping) and "hosts" not in t for t in content):
            raise MaintenanceError(
                f"{PREFIX}{option}: {file} must be a list of tasks, not a playbook or anything else."
            )
        entries, variables = list(_convert_imports_to_includes(content)), play.get_variable_manager()
        tasks = list(_flatten_tasks(load_list_of_blocks(entries, play, variable_manager=variables, loader=loader)))
    except AnsibleError as error:
        first_paragraph = str(error).partition("\n\n")[0]
        raise MaintenanceError(f"{PREFIX}{option}: cannot use {file}: {sanitize_line(first_paragraph)}") from None
    task_file = TaskFile(file, any(map(_is_certain_to_become, tasks)), _find_lockstep_reason(option, path))
    for task in tasks:
        action, argument = task.action.rpartition(".")[2], str(task.args.get("_raw_params") or task.args.get("file"))
        if action == "meta" and argument in _END_ACTIONS:
            raise MaintenanceError(
                f"{PREFIX}{option}: {file} has `meta: {argument}`, which would leave the node out of service. "
                f"To skip a node, set {PREFIX}needed in prepare_tasks; to stop, use `fail`."
            )
        if action == "include_tasks" and (path.parent / argument).is_file() and depth < _MAX_INCLUDE_DEPTH:
            included = load_task_file(loader, play, option, str(path.parent / argument), depth + 1)
            task_file.uses_become |= included.uses_become and not task.when
            reason = included.lockstep_reason
        elif action == "include_tasks":
            reason = f"{path.name} includes a file whose name is not known in advance"
        else:
            role_name = str(task._role_name) if action == "include_role" else task._role and task._role.get_name()
            reason = _scan_role(loader, play, option, role_name) if role_name else ""
        task_file.lockstep_reason = task_file.lockstep_reason or reason
    return task_file


def _find_lockstep_reason(option: str, path: Path, *, is_in_role: bool = False) -> str:
    """Return the first word in `path` that needs the linear strategy. A word in a comment errs on the safe side."""
    words = [*_LOCKSTEP_WORDS, *(["include_role", "import_role"] if is_in_role else [])]
    words += ["notify"] if option == "prepare_tasks" else []  # Its handlers must run in the same play.
    match = re.search(rf"\b({'|'.join(words)})\b", path.read_text(errors="replace"))
    return f"{path.name} uses {match[1]}" if match else ""


def _scan_role(loader: Any, play: Any, option: str, name: str) -> str:
    """Return why the role `name` needs the linear strategy, or "" if it does not."""
    directory = _find_role_path(loader, play, name)
    if directory is None:
        return f"the role {sanitize_line(name)} cannot be inspected in advance"
    metadata = (loader.load_from_file(str(path)) for path in directory.glob("meta/main.y*ml"))
    if any(isinstance(content, Mapping) and content.get("dependencies") for content in metadata):
        return f"the role {sanitize_line(name)} has dependencies"
    paths = (path for part in ("tasks", "handlers") for path in (directory / part).rglob("*") if path.is_file())
    return next(filter(None, (_find_lockstep_reason(option, path, is_in_role=True) for path in paths)), "")


def _is_certain_to_become(task: Any) -> bool:
    """Whether the task always runs, with the become settings of the play and the inventory."""
    play = task.get_play()
    has_own_settings = any(getattr(task, name) != getattr(play, name) for name in _BECOME_KEYWORDS) or any(
        name.startswith("ansible_") for name in task.get_vars()
    )
    return task.become is True and not (task.when or task.delegate_to or task.ignore_errors or has_own_settings)


def _convert_imports_to_includes(tasks: list[Any]) -> Iterator[Any]:
    """Yield `tasks` with each import_tasks as include_tasks, because an import's path cannot be resolved here."""
    for task in tasks:
        if not isinstance(task, Mapping):
            yield task
            continue
        copy = {"include_tasks" if str(key).endswith("import_tasks") else key: value for key, value in task.items()}
        if copy.keys() != task.keys():
            yield {key: copy[key] for key in ("include_tasks", "when") if key in copy}
            continue
        for section in copy.keys() & {"block", "rescue", "always"}:
            copy[section] = (
                list(_convert_imports_to_includes(copy[section])) if isinstance(copy[section], list) else copy[section]
            )
        yield copy


def _flatten_tasks(items: list[Any]) -> Iterator[Any]:
    for item in items:
        if hasattr(item, "block"):
            yield from _flatten_tasks([*item.block, *item.rescue, *item.always])
        else:
            yield item
