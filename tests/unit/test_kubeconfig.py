"""Merging of kubeconfig files, and saving a refreshed token. No request is sent."""

import json
import sys

import pytest
import yaml

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._kube.connection import ApiConnection, Credentials

CONTEXT = {"contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}], "current-context": "a"}


def make_cluster_section(port):
    return {"clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{port}"}}]}


def make_user_section(**fields):
    return {"users": [{"name": "a", "user": fields}]}


def write_file(path, content, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent="\t"), encoding=encoding)
    return path


def open_connection(temp_directory, *files, **options):
    return ApiConnection(Credentials({"kubeconfig": [str(file) for file in files], **options}, temp_directory))


def test_first_file_to_set_a_name_wins_and_paths_start_from_each_file(tmp_path):
    write_file(tmp_path / "token", "wrong")
    write_file(tmp_path / "team/token", "right")
    connection = open_connection(
        tmp_path,
        write_file(tmp_path / "comment", "# nothing yet\n"),
        write_file(tmp_path / "first", {**make_cluster_section(1), "users": None, "current-context": ""}),
        write_file(
            tmp_path / "team/second",
            {**CONTEXT, **make_cluster_section(2), **make_user_section(tokenFile="token")},
            "utf-16",
        ),
        write_file(tmp_path / "third", {**make_user_section(token="wrong"), "current-context": "absent"}),
    )
    assert (connection.server, connection.build_headers()["Authorization"]) == ("https://127.0.0.1:1", "Bearer right")


def test_context_needs_no_user(tmp_path):
    assert (
        "Authorization"
        not in open_connection(
            tmp_path, write_file(tmp_path / "config", {**CONTEXT, **make_cluster_section(1)})
        ).build_headers()
    )


@pytest.mark.parametrize("persist", [True, False])
def test_refreshed_token_is_saved_only_on_request_and_only_to_its_own_file(tmp_path, persist):
    plugin_output = {"credential": {"access_token": "fresh", "token_expiry": "2999-01-01T00:00:00Z"}}
    script = write_file(tmp_path / "refresh.py", f"print({json.dumps(plugin_output)!r})")
    provider = {"name": "gcp", "config": {"cmd-path": sys.executable, "cmd-args": str(script)}}
    shared_file = write_file(tmp_path / "shared", {**CONTEXT, **make_cluster_section(1)})
    user_file = write_file(tmp_path / "own", make_user_section(**{"auth-provider": provider}), "utf-16")
    user_file.chmod(0o600)
    before = {file: file.read_bytes() for file in (shared_file, user_file)}

    assert (
        open_connection(tmp_path, shared_file, user_file, persist_config=persist).build_headers()["Authorization"]
        == "Bearer fresh"
    )

    assert [file for file, data in before.items() if file.read_bytes() != data] == ([user_file] if persist else [])
    if persist:
        assert (list(yaml.safe_load(user_file.read_text())), user_file.stat().st_mode & 0o777) == (["users"], 0o600)
        script.unlink()
        assert open_connection(tmp_path, shared_file, user_file).build_headers()["Authorization"] == "Bearer fresh"


@pytest.mark.parametrize(
    "content",
    [
        "hunter2",
        "- hunter2",
        "users: hunter2",
        "users: [{token: hunter2}]",
        "users: !!int hunter2",
        "users: *hunter2",
        {**CONTEXT, **make_user_section(token="hunter2")},
        {**CONTEXT, **make_cluster_section(1), "users": [{"name": "a", "token": "hunter2"}]},
    ],
)
def test_bad_file_is_named_and_not_quoted(tmp_path, content):
    with pytest.raises(MaintenanceError, match=r"Cannot use the kubeconfig .*/config: ") as error_info:
        open_connection(tmp_path, write_file(tmp_path / "config", content))
    assert "hunter2" not in str(error_info.value)
