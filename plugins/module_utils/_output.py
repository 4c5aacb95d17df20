"""Writes output files, and limits the size of task results."""

from __future__ import annotations

import json
import os
import stat
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import MaintenanceError

if TYPE_CHECKING:
    from ._objects import Obj

# In characters of JSON. AWX drops a result if its whole job event exceeds 700,000.
MAX_RESULT_BYTES = 500_000
_OWNER_ONLY = 0o600


def write_private_file(path: str | Path, content: str | bytes, check_mode: bool = False) -> bool:
    """Replace `path` atomically with `content` and mode 0600. Return whether the content or the mode changes."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    try:
        if not target.parent.is_dir():
            raise MaintenanceError(
                f"Cannot write {path}: the directory {target.parent} does not exist. Create it first."
            )
        if target.exists():
            if not target.is_file():
                raise MaintenanceError(f"Cannot write {path}: it is a directory or a device. Set the path of a file.")
            file_stat = target.stat()
            if (stat.S_IMODE(file_stat.st_mode), file_stat.st_size) == (
                _OWNER_ONLY,
                len(data),
            ) and target.read_bytes() == data:
                return False
        if not check_mode:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".graceful-") as directory:
                temp_file = Path(directory, "content")
                temp_file.touch(_OWNER_ONLY)
                temp_file.write_bytes(data)
                temp_file.replace(target)
    except OSError as error:
        raise MaintenanceError(f"Cannot write {path}: {error.strerror}.") from None
    return True


def build_result(
    details: Obj, summary: Obj, dest: str | None, check_mode: bool, content: str | bytes | None = None
) -> Obj:
    """Build a task result from `summary` and `details`. If it is too large, omit `details` and set `truncated`.

    `dest` receives `content`, by default the full result as JSON. Without `dest`, an oversized result is saved to a
    temporary file that is kept after the run. That file is not reported as a change and is also written in check mode.
    """
    result_json = json.dumps({**summary, **details}, check_circular=False)
    is_too_large = len(result_json) > MAX_RESULT_BYTES
    result = {**summary, **({} if is_too_large else details), "truncated": is_too_large}
    if dest:
        result.update(
            dest=dest, changed=write_private_file(dest, result_json if content is None else content, check_mode)
        )
    elif is_too_large:
        result["dest"] = _write_temp_file(result_json)
    if is_too_large:
        result["msg"] = (
            f"The result has {len(result_json):,} characters, above the {MAX_RESULT_BYTES:,} that a task returns, "
            f"so this is a summary. See {result['dest']}."
        )
    return result


def _write_temp_file(text: str) -> str:
    try:
        with tempfile.NamedTemporaryFile("w", prefix="graceful-k8s-", suffix=".json", delete=False) as file:
            file.write(text)
    except OSError as error:
        raise MaintenanceError(
            f"The result is too large to return and cannot be saved: {error.strerror}. Set dest."
        ) from None
    return file.name
