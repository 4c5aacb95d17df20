"""Identifies what a cycle does to its nodes, so that a rerun resumes the progress of the same job only."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .options import PREFIX

if TYPE_CHECKING:
    from .options import CycleOptions

# The hooks are not among them: they do not decide what is installed.
IDENTIFYING_FILES = ("tasks", "prepare_tasks")
_IGNORED_VARIABLE = re.compile(
    "|".join(
        (
            # A workflow passes the artifact node_maintenance on to its later jobs.
            rf"{PREFIX}.*|node_maintenance",
            # AWX and its derivatives add these to each launch.
            r"(awx|tower|ascender)_(execution_node|(job|parent_job|workflow_job|schedule|user|inventory|project|webhook)_.+)",
            # These say how to reach a host, and not what to do there.
            r"ansible_(user|password|port|timeout|connection|private_key_file|python_interpreter|(ssh|become|sudo)(_.+)?)",
        )
    )
)
_VOLATILE_TEMPLATE = re.compile(r"\{[{%].*?\b((lookup|query|q|now)\s*\(|(random|shuffle)\b)", re.DOTALL)
# The digest is stored on Nodes, and a variable may be a password. So it is a truncated password hash.
_HASH_ITERATIONS = 600_000
_DIGEST_BYTES = 4


def serialize_user_variables(extra_variables: Mapping[str, object]) -> dict[str, str]:
    """Return, as text, the extra variables that may change what the task files do."""
    variables = {json.loads(json.dumps(str(name))): value for name, value in extra_variables.items()}
    return {name: _serialize(value) for name, value in variables.items() if not _IGNORED_VARIABLE.fullmatch(name)}


def find_volatile_variables(variables: Mapping[str, str]) -> list[str]:
    """Return the names of the variables whose template may render differently in each run."""
    return [name for name, value in variables.items() if _VOLATILE_TEMPLATE.search(value)]


def identify_job(cycle: CycleOptions, paths: Mapping[str, str], variables: Mapping[str, str], run_id: str) -> str:
    """Return the job's identity. `paths` has the stable path of each of the IDENTIFYING_FILES that is set."""
    reboot = f"reboot {cycle.reboot.value}"
    if cycle.maintenance_id:
        return f"maintenance_id {cycle.maintenance_id}, {reboot}"
    files = [f"{option} {path}" for option, path in paths.items()] or ["no tasks"]
    identity = ", ".join([*files, reboot])
    if not (variables and cycle.files):
        return identity
    if find_volatile_variables(variables):
        return f"{identity}, extra variables of run {run_id}"
    content = _serialize(variables).encode()
    digest = hashlib.pbkdf2_hmac("sha256", content, json.dumps(identity).encode(), _HASH_ITERATIONS, _DIGEST_BYTES)
    return f"{identity}, extra variables {digest.hex()}"


def _serialize(value: object) -> str:
    """Return canonical text, without rendering a template or decrypting a vault value."""
    if isinstance(value, Mapping):
        return "{ " + ",".join(sorted(f"{_serialize(key)}:{_serialize(item)}" for key, item in value.items())) + " }"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_serialize, value)) + "]"
    return json.dumps(getattr(value, "_ciphertext", value), default=str)
