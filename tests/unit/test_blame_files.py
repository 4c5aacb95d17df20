"""Parsing of saved YAML and JSON files."""

import json

import pytest

from plugins.module_utils._blame.file_parser import MAX_FILE_BYTES, parse_objects
from plugins.module_utils._blame.result import build_blame_result
from plugins.module_utils._errors import MaintenanceError

YAML = "kind: Pod\nmetadata:\n  name: é\n  creationTimestamp: 2026-03-02T10:00:00Z\n"
POD = {"kind": "Pod", "metadata": {"name": "é", "creationTimestamp": "2026-03-02T10:00:00Z"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", [YAML, json.dumps(POD, indent="\t", ensure_ascii=False)])
def test_encodings_and_line_ends(text, newline, encoding):
    assert parse_objects(text.replace("\n", newline).encode(encoding)) == [POD]


@pytest.mark.parametrize(
    "text",
    [f"---\n{YAML}---\n# nothing\n---\n{YAML}...\n", json.dumps([POD, POD]), json.dumps({"items": [POD, POD]})],
)
def test_several_objects(text):
    assert parse_objects(text.encode()) == [POD, POD]


def test_items_of_a_typed_list_get_its_kind():
    pod_list = {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {}}]}
    assert parse_objects(json.dumps(pod_list).encode()) == [{"apiVersion": "v1", "kind": "Pod", "metadata": {}}]


def test_scalars_aliases_and_merges_read_as_in_kubernetes():
    text = b"metadata: &m {80: 1:30, on: 0644, x: 1e+06, y: '1', z: !!str 2}\nspec: {<<: *m, x: no}"
    (obj,) = parse_objects(text)
    assert obj["metadata"] == {"80": "1:30", "on": 420, "x": 1e6, "y": "1", "z": "2"}
    assert obj["spec"] == {**obj["metadata"], "x": False}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1e999, .inf, =, <<, 0o17, -0x1f, 1_000, ~]", ["1e999", ".inf", "=", "<<", 15, -31, "1_000", None]),
        ("[!!int '3', !!int x, ! 4, !!timestamp 2026-03-02, !vault x]", [3, "x", "4", "2026-03-02", "x"]),
        ("[!!set {a}, !!python/object/apply:os.getcwd []]", [{"a": None}, []]),
        ("[&a 1, *a, &a 2, *a]", [1, 1, 2, 2]),
        ("{<<: [{a: 1}, {a: 2, b: 2}], b: 3}", {"a": 1, "b": 3}),
    ],
)
def test_parsed_values_have_json_types(text, value):
    assert parse_objects(f"metadata: {{}}\nspec: {text}".encode())[0]["spec"] == value


def test_object_at_the_maximum_depth_is_parsed():
    (obj,) = parse_objects(b"items:\n- metadata: {}\n  a: " + b"[" * 98 + b"1" + b"]" * 98)
    assert build_blame_result(obj)["fields"][0]["path"] == ".a" + "[0]" * 98


MERGE_BOMB = "a0: &a0 {x: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(30))
ALIAS_BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
INVALID_FILES = {
    "empty": (b"# nothing\n", "empty"),
    "unclosed quote": (b'data:\n  a: "hunter2\n', "line 3"),
    "tab": (b"data:\n\ta: hunter2\n", "line 2.*tab"),
    "unknown alias": (b"data:\n  a: *hunter2\n", "line 2 has an alias"),
    "alias to itself": (b"metadata: &a [*a]", "alias"),
    "template": (b"metadata: {{ hunter2 }}", "template"),
    "no separator": ((YAML + YAML).encode(), "line 5 repeats a key"),
    "not an object": (b"hunter2", "not a Kubernetes object"),
    "not text": (b"a: hunter2\xff\xfe", "UTF-8"),
    "alias bomb": (ALIAS_BOMB.encode(), "aliases expand"),
    "merge bomb": (MERGE_BOMB.encode(), "aliases expand"),
    "merge of text": (b"metadata:\n  <<: hunter2", "line 2 merges"),
    "alias to itself, under a name used before": (b"a: &a x\nmetadata: &a [*a]", "line 2 has an alias"),
    "deep block YAML": (b"- " * 500 + b"hunter2", "nested"),
    "deep YAML": (b"a: " + b"[" * 100_000, "nested"),
    "deep JSON": (b"[" * 100_000, "nested"),
    "deep object": (b'{"metadata": {}, "a": ' + b"[" * 150 + b"]" * 150 + b"}", "nested"),
}


@pytest.mark.parametrize(("data", "cause"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_is_rejected_without_being_quoted(data, cause):
    with pytest.raises(MaintenanceError, match=cause) as error_info:
        [build_blame_result(obj) for obj in parse_objects(data)]
    assert "hunter2" not in str(error_info.value)


def test_file_above_the_size_limit_is_rejected():
    with pytest.raises(MaintenanceError, match="64 MiB"):
        parse_objects(bytes(MAX_FILE_BYTES + 1))
