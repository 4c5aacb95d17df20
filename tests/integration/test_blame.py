"""blame_info against a real API server."""

import base64
import json
import re

import pytest

from tests.lab import ApiError, wait_until

NAMESPACE = "default"
NAME_WITH_ESCAPES = 'é <"a">\\\t\u00a0\x01'
KEYED = {"type": "object", "required": ["id", "on"], "x-kubernetes-preserve-unknown-fields": True}
WIDGET_SPEC = {
    "parts": {
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["on", "id"],
        "items": {**KEYED, "properties": {"id": {"type": "string"}, "on": {"type": "boolean"}}},
    }
}
WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets", "shortNames": ["wd"]},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "properties": {"spec": {"type": "object", "properties": WIDGET_SPEC}},
                    }
                },
            }
        ],
    },
}


def make_deployment(name, variant=1):
    container = {
        "name": "web",
        "image": f"web:{variant}",
        "args": [f"--variant={variant}"],
        "env": [{"name": "MODE", "value": f"{{{{ {variant} + 1 }}}}"}],
        "ports": [{"containerPort": 80, "name": f"http{variant}"}],
    }
    pod = {"containers": [container], "nodeSelector": {"disk": f"d{variant}"}}
    labels = {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": {"example.com/a.b": str(variant)},
            "finalizers": ["example.com/keep"],
        },
        "spec": {
            "replicas": variant,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def make_widget(name, variant=1):
    spec = {"parts": [{"id": NAME_WITH_ESCAPES, "on": True, "size": variant}]}
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}


def make_blame_task(**arguments):
    return {"graceful.k8s.blame_info": arguments, "ignore_errors": True}


def index_fields_by_path(result):
    return {field["path"]: field for field in result["objects"][0]["fields"]}


def get_manager_names(field):
    return [owner["manager"] for owner in field["owners"]]


def test_paths_and_owners_match_real_apply_conflicts(api_only):
    api_only.create(WIDGETS)
    wait_until(lambda: "widgets" in api_only.run_kubectl("api-resources", check=False), 30, "widgets to be served")
    conflicts = []
    for make_manifest in (make_deployment, make_widget):
        api_only.apply(make_manifest("contested"), NAMESPACE, manager="helm")
        with pytest.raises(ApiError) as error_info:
            api_only.apply(make_manifest("contested", 2), NAMESPACE, manager="rival")
        status = json.loads(re.search(r"\{.*", str(error_info.value), re.DOTALL)[0])
        conflicts.append([cause["field"] for cause in status["details"]["causes"]])
    assert [len(paths) for paths in conflicts] == [7, 1]

    run = api_only.create_runner().run_tasks(
        [make_blame_task(kind=kind, namespace=NAMESPACE, name="contested") for kind in ("deploy", "WD")]
    )

    for result, paths in zip(run.get_results(), conflicts, strict=True):
        fields = index_fields_by_path(result)
        assert {(fields[path]["ownership"], *get_manager_names(fields[path])) for path in paths} == {("exact", "helm")}
    fields = index_fields_by_path(run.get_results()[0])
    assert get_manager_names(fields['.metadata.finalizers[="example.com/keep"]']) == ["helm"]
    assert fields[".spec.template.spec.nodeSelector.disk"]["ownership"] == "atomic"
    assert fields[".spec.revisionHistoryLimit"]["ownership"] == "unowned"


def test_shared_fields_from_the_cluster_a_saved_file_and_a_delegated_module(api_only, tmp_path):
    for manager in ("helm", "argo"):
        api_only.apply(make_deployment("shared"), NAMESPACE, manager=manager)
    api_only.patch("deploy", "shared", {"status": {"replicas": 1}}, NAMESPACE, subresource="status", manager="watcher")
    saved, dest = tmp_path / "saved.yaml", tmp_path / "blame.txt"
    text = api_only.run_kubectl("get", "deploy", "-l", "app=shared", "-o", "yaml", "--show-managed-fields")
    saved.write_text(text, encoding="utf-16", newline="\r\n")
    selected = make_blame_task(kind="Deployment", label_selectors="app in (shared,other)", times=False, dest=str(dest))
    echo = {"ansible.builtin.debug": {"msg": "{{ first.objects[0].text }}"}}

    run = api_only.create_runner().run_tasks(
        [
            {**selected, "register": "first"},
            selected,
            make_blame_task(src=str(saved), times="off"),
            {**make_blame_task(kind="deployments.apps", name="shared", times=False), "async": 60, "poll": 1},
            {**make_blame_task(src=str(saved), times="off"), "async": 60, "poll": 1},
            echo,
        ],
        {"ansible_async_dir": str(tmp_path)},
    )

    first, repeated, from_file, delegated, delegated_file, echoed = run.get_results()
    assert first["objects"] == from_file["objects"] == delegated["objects"] == delegated_file["objects"]
    assert (first["changed"], repeated["changed"]) == (True, False)
    assert dest.read_text() == first["objects"][0]["text"] == echoed["msg"]
    assert "{{ 1 + 1 }}" in echoed["msg"]
    fields = index_fields_by_path(first)
    # An apply that changes no value is recorded without a time.
    assert {owner["manager"]: bool(owner["time"]) for owner in fields[".spec.replicas"]["owners"]} == {
        "helm": 1,
        "argo": 0,
    }
    assert "helm (Apply)" in echoed["msg"] and "argo (Apply)" in echoed["msg"]
    assert fields[".status.replicas"]["owners"][0]["subresource"] == "status"


def test_secrets_large_results_and_invalid_options(api_only, tmp_path):
    value = "hunter2hunter2"
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": value}}
    api_only.run_kubectl("apply", "-f", "-", stdin=json.dumps(secret))
    large = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"a": "x" * 300_000}}
    api_only.create(large, NAMESPACE)
    unmanaged_file = tmp_path / "bare.yaml"
    unmanaged_file.write_text(api_only.run_kubectl("get", "secret", "db", "-o", "yaml"))
    invalid_tasks = {
        "--show-managed-fields": make_blame_task(src=str(unmanaged_file)),
        "No such file": make_blame_task(src=str(tmp_path / "absent")),
        "Nearest: Deployment": make_blame_task(kind="Deploymnet"),
        "Nearest: db": make_blame_task(kind="secret", namespace=NAMESPACE, name="dbb"),
        "forbidden": make_blame_task(kind="secret", impersonate_user="nobody"),
        "Set kind": make_blame_task(),
    }

    run = api_only.create_runner().run_tasks(
        [
            make_blame_task(kind="secrets", namespace=NAMESPACE),
            make_blame_task(kind="cm", name="large"),
            *invalid_tasks.values(),
        ],
        args=["-vvv"],
        env={"TMPDIR": str(tmp_path)},
        check=True,
    )

    secrets, summary, *failures = run.get_results()
    assert get_manager_names(index_fields_by_path(secrets)[".data.password"]) == ["kubectl-client-side-apply"]
    for encoding_variant in (value, base64.b64encode(value.encode()).decode()):
        assert encoding_variant not in run.output + json.dumps(run.get_results())
    assert summary["truncated"] and not summary["changed"] and "objects" not in summary
    assert json.loads((tmp_path / summary["dest"]).read_text())["objects"][0]["name"] == "large"
    for expected, failure in zip(invalid_tasks, failures, strict=True):
        assert failure["failed"] and expected in failure["msg"]
