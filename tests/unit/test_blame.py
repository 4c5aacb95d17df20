"""Field attribution, annotated YAML and one-line descriptions of field managers."""

from datetime import datetime, timezone

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from plugins.module_utils._blame.annotated_yaml import build_blame_lines, format_blame
from plugins.module_utils._blame.field_managers import describe_field_owners, find_last_manager
from plugins.module_utils._blame.result import build_blame_result
from plugins.module_utils._blame.yaml_loader import parse_yaml
from plugins.module_utils._errors import MaintenanceError

TIME = "2026-03-02T10:00:00Z"
NOW = datetime(2026, 3, 3, 4, 30, tzinfo=timezone.utc)


def make_entry(manager, spec, time=TIME, **extra_fields):
    return {"manager": manager, "operation": "Update", "time": time, "fieldsV1": {"f:spec": spec}, **extra_fields}


def make_object(spec, *entries):
    return {"kind": "Thing", "metadata": {"managedFields": list(entries)}, "spec": spec}


def get_spec_owners(obj):
    return {
        field["path"].removeprefix(".spec"): (field["ownership"], *(owner["manager"] for owner in field["owners"]))
        for field in build_blame_result(obj)["fields"]
        if field["path"].startswith(".spec")
    }


def test_ownership_is_exact_atomic_or_unowned():
    obj = make_object({"a": 1, "taints": [{"key": "k"}], "z": [2]}, make_entry("helm", {"f:a": {}, "f:taints": {}}))
    assert get_spec_owners(obj) == {
        ".a": ("exact", "helm"),
        ".taints": ("exact", "helm"),
        ".taints[0].key": ("atomic", "helm"),
        ".z[0]": ("unowned",),
    }


def test_owning_a_map_does_not_imply_owning_its_keys():
    obj = make_object(
        {"m": {"a": 1, "b": 2}}, make_entry("first", {"f:m": {}}), make_entry("second", {"f:m": {".": {}, "f:a": {}}})
    )
    assert get_spec_owners(obj) == {".m.a": ("exact", "second"), ".m.b": ("unowned",)}


def test_list_item_owner_owns_children_that_no_other_manager_lists():
    obj = make_object(
        {"l": [{"name": "x", "a": 1}]},
        make_entry("first", {"f:l": {'k:{"name":"x"}': {".": {}}}}),
        make_entry("second", {"f:l": {'k:{"name":"x"}': {"f:a": {}}}}),
    )
    assert get_spec_owners(obj) == {
        '.l[name="x"]': ("exact", "first"),
        '.l[name="x"].a': ("exact", "second"),
        '.l[name="x"].name': ("atomic", "first"),
    }


@pytest.mark.parametrize(
    ("item", "fields_key", "path"),
    [
        ({"port": 80, "protocol": "UDP"}, 'k:{ "protocol": "UDP", "port": 80.0 }', '[port=80,protocol="UDP"]'),
        ({"port": 80}, 'k:{"port":80,"protocol":"TCP"}', '[port=80,protocol="TCP"]'),
        ({"name": "a<é\n"}, 'k:{"name":"a\\u003c\\u00e9\\n"}', '[name="a<é\\n"]'),
        ("a/b", 'v:"a\\/b"', '[="a/b"]'),
        (True, "v:true", "[=true]"),
        ("x", "i:0", "[0]"),
    ],
)
def test_items_are_matched_as_parsed_json(item, fields_key, path):
    assert get_spec_owners(make_object({"l": [item]}, make_entry("helm", {"f:l": {fields_key: {}}})))[f".l{path}"] == (
        "exact",
        "helm",
    )


def test_unowned_items_use_the_subscript_format_of_their_siblings():
    obj = make_object(
        {"l": [{"id": 1}, {"id": "1"}], "s": [1, True]},
        make_entry("m", {"f:l": {'k:{"id":1}': {}}, "f:s": {"v:1": {}}}),
    )
    assert get_spec_owners(obj)['.l[id="1"].id'] == get_spec_owners(obj)[".s[=true]"] == ("unowned",)


def test_two_managers_are_both_shown_when_one_has_no_time():
    obj = make_object(
        {"replicas": 2}, make_entry("helm", {"f:replicas": {}}), make_entry("argo", {"f:replicas": {}}, time=None)
    )
    assert [owner["time"] for owner in build_blame_result(obj)["fields"][-1]["owners"]] == [TIME, None]
    assert format_blame(obj, now=NOW).splitlines()[-2:] == [
        "helm (Update 18 hours ago)    replicas: 2",
        "argo (Update)                 # shared",
    ]
    assert (
        describe_field_owners(obj, ("spec", "replicas"))
        == "replicas: 2, set by helm at or before 2026-03-02 and by argo"
    )


@pytest.mark.parametrize(
    ("times", "time", "label"),
    [
        ("absolute", "2026-03-02 15:30:00+05:30", f"m (Update {TIME})"),
        ("off", TIME, "m (Update)"),
        ("relative", "2026-03-03T04:30:20Z", "m (Update just now)"),
        ("relative", "2025-01-01T00:00:00Z", "m (Update 1 year ago)"),
        ("relative", "2030-01-01T00:00:00Z", "m (Update 2030-01-01T00:00:00Z)"),
    ],
)
def test_time_formats(times, time, label):
    assert f"{label}    a: 1\n" in format_blame(
        make_object({"a": 1}, make_entry("m", {"f:a": {}}, time)), times=times, now=NOW
    )


def test_control_characters_from_the_cluster_are_escaped():
    obj = make_object({"a": "\x1b[2J\nb"}, make_entry("evil\n\x1b[1m", {"f:a": {}}))
    assert len(format_blame(obj).splitlines()) == 4
    assert "\x1b" not in format_blame(obj)
    assert describe_field_owners(obj, ("spec", "a")).isprintable()


def test_notes_explain_missing_owners():
    assert "--show-managed-fields" in build_blame_result(make_object({}))["notes"][0]
    converted = {**make_object({}, make_entry("old", {}, apiVersion="x/v1")), "apiVersion": "x/v2"}
    assert "old wrote this object as x/v1" in build_blame_result(converted)["notes"][0]


@pytest.mark.parametrize(
    "invalid_entry",
    [
        "text",
        make_entry("m", {}, time="noon"),
        make_entry("m", 5),
        make_entry("m", {"f:l": {"k:{": {}}}),
        make_entry("m", {"f:l": {"k:1": {}}}),
    ],
)
def test_malformed_managed_fields_are_refused(invalid_entry):
    with pytest.raises(MaintenanceError, match="managedFields"):
        build_blame_result(make_object({"l": [1]}, invalid_entry))


@pytest.mark.parametrize(
    ("path", "sentence"),
    [
        (("on",), "on: false, with no recorded owner"),
        (("absent", "deeper"), ""),
        (("volumes",), "volumes, set by helm at or before 2026-03-02"),
        (("args",), 'args: ["(masked)"], set by helm at or before 2026-03-02'),
        (("volumes", "v"), 'volumes[name="v"], set by helm at or before 2026-03-02'),
        (("volumes", "v", "name"), "name: v, with no recorded owner"),
        (("volumes", "other"), ""),
        (("args", "v"), ""),
        (("args", 0), "args: (masked), set by helm at or before 2026-03-02"),
    ],
)
def test_field_description_has_the_value_and_the_owners(path, sentence):
    spec = {"on": False, "args": ["--token=x"], "volumes": [{"name": "v", "path": "/x" * 40}]}
    obj = make_object(spec, make_entry("helm", {"f:args": {}, "f:volumes": {'k:{"name":"v"}': {"f:path": {}}}}))
    assert describe_field_owners(obj, ("spec", *path)) == sentence


POD = make_object(
    {
        "containers": [{"image": "a", "name": "log"}, {"image": "b", "name": "web", "ports": [{"hostPort": 80}]}],
        "replicas": 1,
        "script": "a\nb\n",
        "volumes": [{"emptyDir": {}, "name": "tmp"}, {"emptyDir": {"medium": "Memory"}, "name": "data"}],
    },
    make_entry("helm", {"f:replicas": {}}),
    make_entry("argo", {"f:replicas": {}}),
) | {"status": {"replicas": 1}}


def get_yaml_lines(blame, indexes):
    gutter = blame.lines[0].index("kind")
    return [blame.lines[index][gutter:] for index in indexes]


@pytest.mark.parametrize(
    ("path", "selected_lines", "context_lines"),
    [
        (("replicas",), ["  replicas: 1", "  # shared"], []),
        (("script",), ["  script: |", "    a", "    b"], []),
        (("volumes", "data"), ["  - emptyDir:", "      medium: Memory", "    name: data"], ["  volumes:"]),
        (("volumes", 0), ["  - emptyDir: {}", "    name: tmp"], ["  volumes:"]),
        (
            ("containers", "web", "ports", 0, "hostPort"),
            ["    - hostPort: 80"],
            ["  containers:", "  - image: b", "    name: web", "    ports:"],
        ),
    ],
)
def test_excerpt_has_the_selected_field_and_its_parent_keys(path, selected_lines, context_lines):
    blame = build_blame_lines(POD, [("spec", *path)])
    assert blame.lines == format_blame(POD, times="absolute").splitlines()
    assert get_yaml_lines(blame, blame.selected_indexes) == selected_lines
    assert get_yaml_lines(blame, blame.excerpt_indexes) == ["spec:", *context_lines, *selected_lines]


def test_several_fields_make_one_excerpt_in_the_objects_order():
    paths = [("status", "replicas"), ("spec", "volumes", "tmp", "emptyDir"), ("spec", "volumes", 0), ("spec", "absent")]
    blame = build_blame_lines(POD, paths)
    excerpt = yaml.safe_load("\n".join(get_yaml_lines(blame, blame.excerpt_indexes)))
    assert excerpt == {"spec": {"volumes": [{"emptyDir": {}, "name": "tmp"}]}, "status": {"replicas": 1}}
    assert get_yaml_lines(blame, blame.selected_indexes) == ["  - emptyDir: {}", "    name: tmp", "  replicas: 1"]


@pytest.mark.parametrize(
    "path",
    [(), (0,), ("spec", "absent"), ("spec", "volumes", "web"), ("spec", "volumes", 2), ("spec", "replicas", "a")],
)
def test_nonexistent_path_selects_no_lines(path):
    blame = build_blame_lines(POD, [path])
    assert (blame.selected_indexes, blame.excerpt_indexes) == ([], [])


def test_large_field_is_truncated_only_in_the_excerpt():
    item = {"data": list(range(500)), "name": "big"}
    blame = build_blame_lines(make_object({"items": [item], "last": 1}), [("spec", "items", "big"), ("spec", "last")])
    assert len(blame.selected_indexes) == 503
    excerpt = yaml.safe_load("\n".join(get_yaml_lines(blame, blame.excerpt_indexes)))
    assert excerpt == {"spec": {"items": [{"data": list(range(11)), "name": "big"}], "last": 1}}


def test_last_manager_excludes_status_writes_and_the_ignored_manager():
    later = "2026-04-01T00:00:00Z"
    ignored_entries = [make_entry("us", {}, later), make_entry("controller", {}, later, subresource="status")]
    old = make_entry("old", {}, "2025-01-01T00:00:00Z")
    assert find_last_manager(make_object({}, make_entry("flux", {}), old, *ignored_entries), ignoring="us") == "flux"
    assert find_last_manager(make_object({}, *ignored_entries), ignoring="us") == ""
    assert find_last_manager(make_object({}, make_entry("a", {}, None), make_entry("b", {}, None)), ignoring="us") == ""


YAML_SYNTAX_TEXT = st.lists(
    st.sampled_from([*" \n\t-:#.01e_x'\"\\|<=~é\x85", "no", "null", "2026-03-02", "inf"]), max_size=5
)
TEXT = st.text() | YAML_SYNTAX_TEXT.map("".join)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(SCALARS | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=15)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(TEXT, VALUES, max_size=4), st.integers(0, 3))
@example({"k" * 2000: {"a": [["x\n\ny\n", {"k" * 2000: "a\nb"}]]}, "<<": 1e20}, 3)
def test_annotated_yaml_parses_back_to_the_object(spec, managers):
    text = format_blame(make_object(spec, *(make_entry(f"m{number}", {}) for number in range(managers))))
    lines = text.removesuffix("\n").split("\n")
    document = "".join(line[lines[0].index("kind") :] + "\n" for line in lines)
    expected = {"kind": "Thing", "metadata": {}, "spec": spec}
    assert yaml.safe_load(document) == expected
    assert parse_yaml(document.encode()) == [expected]
