"""Private files, and results too large for Ansible."""

import json
import tempfile
from pathlib import Path

import pytest

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._output import MAX_RESULT_BYTES, build_result, write_private_file


def test_file_is_private_and_changes_only_when_it_differs(tmp_path):
    path = tmp_path / "out"
    assert write_private_file(path, "é", check_mode=True) and not path.exists()
    assert write_private_file(path, "é") and not write_private_file(path, "é".encode())
    path.chmod(0o644)
    assert write_private_file(path, "é")
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "cause"), [("absent/out", "does not exist"), (".", "is a directory")])
def test_unwritable_path_is_named(tmp_path, name, cause):
    with pytest.raises(MaintenanceError, match=cause):
        write_private_file(tmp_path / name, "x")


def test_only_an_oversized_result_is_summarized(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert build_result({"all": "x"}, {"count": 1}, None, False) == {"all": "x", "count": 1, "truncated": False}
    details = {"all": "x" * MAX_RESULT_BYTES}
    result = build_result(details, {"count": 1}, None, False)
    assert result["truncated"] and "all" not in result and "changed" not in result
    assert json.loads(Path(result["dest"]).read_text()) == {"count": 1, **details}
    assert Path(result["dest"]).stat().st_mode & 0o777 == 0o600
