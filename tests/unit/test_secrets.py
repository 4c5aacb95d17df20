"""Which parts of free text are masked, and which are kept."""

from pathlib import Path

import pytest

from plugins.module_utils._context import Context
from plugins.module_utils._events.event_log import EventLog, EventType
from plugins.module_utils._secrets import find_secret_values, mask_secrets


@pytest.mark.parametrize(
    "text",
    [
        "E: Failed to fetch https://ci:S3CRET@repo.invalid/x.deb 401",
        "fatal: unable to access 'https://S3CRET@git.invalid/a.git/'",
        "GET https://repo.invalid/x.deb?X-Amz-Signature=S3CRET failed",
        "GET /x.deb?sig=S3CRET failed",
        "cannot reach ci:S3CRET@repo.invalid",
        "PGPASSWORD=S3CRET psql",
        "DB_PASS=S3CRET",
        "password = 'two S3CRET words'",
        "login failed, token: S3CRET",
        '{"client_secret": "a \\" S3CRET", "user": "ci"}',
        '{\\"apiKey\\":\\"S3CRET\\"}',
        "{'aws_secret_access_key': 'S3CRET'}",
        "X-Api-Key: S3CRET",
        "Authorization: Basic S3CRET",
        "{'Authorization': 'token S3CRET'}",
        "sent Bearer S3CRET",
        "kubeadm join --token S3CRET",
        "curl -u ci:S3CRET repo.invalid",
    ],
)
def test_secret_is_masked_and_masking_is_idempotent(text):
    masked = mask_secrets(text)
    assert "S3CRET" not in masked and "(masked)" in masked
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "using the cluster at https://127.0.0.1:6443",
        "the gate on Node a: status.conditions[?type=='Ready'].status | [0] == 'True'",
        "the gate on Secret a: data.token == 'x'",
        "auth/refresh-token: it is not Ready",
        "image registry.invalid:5000/web:1.2@sha256:0123 and web:1.2@sha256:0123",
        "add -e node_maintenance_bypass_pdb=shop/secret",
        "sudo: a password is required",
        "12:00:01 root@controller (pid 7, run 0a1b2c3d)",
    ],
)
def test_text_without_a_secret_is_unchanged(text):
    assert mask_secrets(text) == text


def test_secret_values_are_found_at_any_depth():
    options = {
        "api_key": "Bearer api-key-value",
        "password": "short",
        "context": "production",
        "proxy": "http://user:proxy%21value@proxy.invalid",
        "kubeconfig": {"users": [{"name": "operator", "user": {"token": "kubeconfig-value"}}]},
        "gates": [{"query": "up == 0", "bearer_token": "gate-value", "headers": {"X-Scope-OrgID": "tenant-value"}}],
        "notify": ["json://hook.invalid/path-value"],
    }
    assert find_secret_values(options) == {
        *("api-key-value", "proxy%21value", "proxy!value", "kubeconfig-value", "gate-value", "tenant-value"),
        "json://hook.invalid/path-value",
    }


def test_every_output_of_the_event_log_is_masked(tmp_path):
    outputs, log_file = [], tmp_path / "log"
    context = Context(
        False,
        Path(),
        print_progress=outputs.append,
        secret_values=frozenset(["S3CRET"]),
    )
    with EventLog(context, str(log_file)) as event_log:
        event_log.listeners.append(lambda event, _workload: outputs.append(event))
        event_log.report_wait_reason("S3CRET")
        event_log.emit(EventType.FAILED, "S3CRET")
        event_log.print_progress("S3CRET")
    outputs += [event_log.activity, log_file.read_text(), *event_log.events]
    assert all("(masked)" in str(output) and "S3CRET" not in str(output) for output in outputs)
