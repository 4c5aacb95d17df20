"""Evaluation of gates."""

import json

import pytest

from plugins.module_utils._errors import MaintenanceError
from plugins.plugin_utils._role.gates import GATE_OPTIONS, parse_gate
from tests.lab.monitoring import Receiver


def build_gate(condition="status.health == 'OK'", **settings):
    defaults = {name: option.get("default") for name, option in GATE_OPTIONS.items()}
    return parse_gate({**defaults, "kind": "Store", "condition": condition, **settings})


def store(name, **status):
    return {"metadata": {"name": name}, "status": status}


def test_condition_must_hold_for_every_object():
    assert build_gate().get_wait_reason([store("a", health="OK")]) == ""
    assert "Store b:" in build_gate().get_wait_reason([store("a", health="OK"), store("b", health="WARN")])


def test_named_gate_checks_only_that_object():
    assert build_gate(name="a").get_wait_reason([store("a", health="OK"), store("b")]) == ""


def test_gate_with_no_object_fails():
    assert build_gate().get_wait_reason([]) == "the gate on Store: there is no such object"


def test_gate_with_a_missing_field_fails():
    assert "Store a:" in build_gate("length(status.members) > `2`").get_wait_reason([store("a")])


@pytest.mark.parametrize("condition", ["status.health ==", "status.health", "healthy(status)"])
def test_non_boolean_condition_is_refused(condition):
    with pytest.raises(MaintenanceError, match="gates: "):
        build_gate(condition).get_wait_reason([store("a", health="WARN")])


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": None},
        {"query": "up == 0"},
        {"kind": None, "condition": None, "prometheus": "http://127.0.0.1:9090"},
        {"kind": None, "condition": None, "prometheus": "127.0.0.1:9090", "query": "up == 0"},
        {"kind": None, "condition": None, "prometheus": "https://127.0.0.1", "query": "up", "ca_cert": "/no/such"},
    ],
)
def test_incomplete_or_mixed_gate_is_rejected(settings):
    with pytest.raises(MaintenanceError, match="gates: "):
        build_gate(**settings)


@pytest.fixture
def server():
    with Receiver() as receiver:
        yield receiver


def query_gate(server, response_fields=None, **settings):
    empty_result = {"status": "success", "data": {"resultType": "vector", "result": []}}
    server.page = json.dumps({**empty_result, **(response_fields or {})})
    return build_gate(None, kind=None, prometheus=server.url, query="ALERTS", **settings).get_wait_reason()


@pytest.mark.parametrize(
    ("response_fields", "expected"),
    [({"warnings": ["store 2 is unreachable"]}, "store 2 is unreachable"), ({"isPartial": True}, "isPartial=true")],
)
def test_partial_result_fails_the_gate(server, response_fields, expected):
    assert expected in query_gate(server, response_fields)


def test_complete_result_with_query_advice_passes_the_gate(server):
    assert query_gate(server, {"isPartial": False, "warnings": ["PromQL info: metric might not be a counter"]}) == ""


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"bearer_token": "abc"}, {"Authorization": "Bearer abc"}),
        ({"headers": {"Authorization": "Key abc"}}, {"Authorization": "Key abc"}),
        ({"headers": {"X-Scope-OrgID": 42}}, {"X-Scope-OrgID": "42", "Authorization": "Basic YTpi"}),
    ],
)
def test_headers_are_sent_and_netrc_is_only_a_fallback(server, tmp_path, monkeypatch, settings, expected):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert query_gate(server, **settings) == ""
    assert expected.items() <= server.headers[0].items()


@pytest.mark.parametrize(
    "settings",
    [
        {"headers": {"X-Key": "S3CRET\nsecond line"}},
        {"headers": {"X-Key: S3CRET": "value"}},
        {"headers": {"X-Key": None}},
        {"headers": {"authorization": "S3CRET"}, "bearer_token": "S3CRET"},
    ],
)
def test_invalid_headers_are_refused_without_their_values(server, settings):
    with pytest.raises(MaintenanceError, match="headers") as error:
        query_gate(server, **settings)
    assert "S3CRET" not in str(error.value) and server.headers == []
