"""Masking of sensitive values."""

import base64
import copy
import json
import time

import pytest

from plugins.module_utils._blame.annotated_yaml import format_blame
from plugins.module_utils._blame.field_managers import describe_field_owners
from plugins.module_utils._blame.file_parser import parse_objects
from plugins.module_utils._blame.masking import mask_object
from plugins.module_utils._blame.result import build_blame_result
from plugins.module_utils._blame.urls import MASK

VALUE = "hunter2hunter2"
ENCODED = base64.b64encode(VALUE.encode()).decode()
MANIFEST_ANNOTATIONS = {
    "kubectl.kubernetes.io/last-applied-configuration": json.dumps({"stringData": {"old": VALUE}}),
    "kapp.k14s.io/original": VALUE,
    "objectset.rio.cattle.io/applied": ENCODED,
    "example.com/backup": f"spec:\n  containers:\n  - args: [{VALUE}]",
}
SECRET = {
    "metadata": {"name": "s", "annotations": {**MANIFEST_ANNOTATIONS, "note": f"it is {VALUE}", "team": "shop"}},
    "data": {"password": ENCODED},
    "stringData": {"token": VALUE},
}


@pytest.mark.parametrize(
    "document",
    [
        {**SECRET, "kind": "Secret"},
        {**SECRET, "kind": "secret", "slipped": VALUE},
        {**SECRET, "kind": "Secret", "stringData": f"token:{VALUE}"},
        {"kind": "SecretList", "apiVersion": "v1", "items": [SECRET]},
        {"kind": "List", "items": [SECRET]},
        {"kind": "list", "metadata": {}, "items": [SECRET]},
        [SECRET],
    ],
)
def test_secret_shows_its_keys_and_no_value(document):
    (obj,) = parse_objects(json.dumps(document).encode())
    for output in (json.dumps(build_blame_result(obj)), format_blame(obj), json.dumps(mask_object(obj))):
        assert VALUE not in output and ENCODED not in output
        assert "password" in output and "shop" in output


def test_config_map_keeps_its_values():
    assert VALUE in format_blame({"kind": "ConfigMap", "metadata": {}, "data": {"a": VALUE}})


def test_literals_in_any_embedded_pod_spec_are_masked_and_keep_their_owners():
    handlers = {"exec": {"command": [VALUE]}, "httpGet": {"httpHeaders": [{"name": "Authorization", "value": VALUE}]}}
    reference = {"name": "B", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}
    container = {
        "name": "web",
        "command": ["sh", VALUE],
        "args": [VALUE],
        "env": [{"name": "A", "value": VALUE}, reference],
        "readinessProbe": handlers,
        "lifecycle": {"preStop": handlers},
    }
    field_set = {"f:command": {}, "f:args": {f'v:"{VALUE}"': {}}, "f:env": {'k:{"name":"A"}': {"f:value": {}}}}
    entry = {"manager": "helm", "fieldsV1": {"f:spec": {"f:containers": {'k:{"name":"web"}': field_set}}}}
    obj = {
        "kind": "Anything",
        "metadata": {
            "annotations": MANIFEST_ANNOTATIONS,
            "labels": {"env": "prod", "command": "x"},
            "managedFields": [entry],
        },
        "spec": {"containers": [container], "jobs": [{"template": {"spec": {"initContainers": [container]}}}]},
    }
    before = copy.deepcopy(obj)
    masked_object = mask_object(obj)
    assert obj == before
    assert VALUE not in json.dumps(masked_object) and ENCODED not in json.dumps(masked_object)
    assert masked_object["metadata"]["labels"] == obj["metadata"]["labels"]
    assert masked_object["spec"]["containers"][0]["env"] == [{"name": "A", "value": MASK}, reference]
    owned = {
        field["path"].partition("].")[2] for field in build_blame_result(masked_object)["fields"] if field["owners"]
    }
    assert owned == {"args", "args[0]", "command", "command[0]", "command[1]", 'env[name="A"].value'}


@pytest.mark.parametrize("path", [f"/ready?token={VALUE}", f"/ready?{VALUE}", f'/ready?a=b "c" {VALUE}'])
def test_query_of_a_probe_or_hook_is_masked(path):
    handler = {"httpGet": {"path": path, "port": 80}}
    pod = {"kind": "Pod", "spec": {"containers": [{"readinessProbe": handler, "lifecycle": {"preStop": handler}}]}}
    (container,) = mask_object(pod)["spec"]["containers"]
    expected = {"httpGet": {"path": f"/ready?{MASK}", "port": 80}}
    assert container == {"readinessProbe": expected, "lifecycle": {"preStop": expected}}
    sentence = describe_field_owners(pod, ("spec", "containers", 0, "readinessProbe", "httpGet", "path"))
    assert sentence == f"path: /ready?{MASK}, with no recorded owner"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/metrics?key=@@", "/metrics?**"),
        ("metrics?key=@@", "metrics?**"),
        ("https://example.com/a?sig=@@&b=c#d", "https://example.com/a?**"),
        ("https://example.com/#access_token=@@", "https://example.com/#**"),
        ("jdbc:sqlserver://db:1433;user=me;password=@@", "jdbc:sqlserver://db:1433;**"),
        ("https://@@@example.com/repo.git", "https://**@example.com/repo.git"),
        ("postgres://me:a/@@@b@db:5432/shop?password=@@", "postgres://**@db:5432/shop?**"),
        ("postgres://me:@@?x@db/shop", "postgres://**"),
        ("http://web:80/?mail=a@example.com&key=@@", "http://**"),
        ("/login?next=https://me:@@@example.com", "/login?**"),
        ("amqp://me:@@@a,amqp://me:@@@b", "amqp://**@b"),
        ("oci://me:@@@example.com/web@sha256:00", "oci://**@example.com/web@sha256:00"),
        ('Get "http://10.0.0.1/ready?token=@@": EOF', 'Get "http://10.0.0.1/ready?**": EOF'),
        ('{"a":"/x?t=@@","b":"redis://:@@@cache"}\n/y?@@ z', '{"a":"/x?**","b":"redis://**@cache"}\n/y?** z'),
    ],
)
def test_url_credentials_are_masked_in_any_field(text, expected):
    def make_object_with(value):
        return {
            "kind": "Anything",
            "metadata": {"annotations": {"example.com/url": value}},
            "spec": {"urls": [value], "mirrors": {value: True}},
            "status": {"conditions": [{"message": value}]},
        }

    masked_object = mask_object(make_object_with(text.replace("@@", VALUE)))
    assert masked_object == make_object_with(expected.replace("**", MASK))
    assert mask_object(masked_object) == masked_object


@pytest.mark.parametrize(
    "text",
    [
        "/healthz",
        "https://example.com/docs#install",
        "example.com:5000/web:1@sha256:00",
        "docker-pullable://web@sha256:00",
        "team@example.com",
        "Is 1/2 enough? Why?",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    obj = {"kind": "Anything", "metadata": {"annotations": {"note": text}}, "spec": {"path": text.partition("?")[0]}}
    assert mask_object(obj) == obj


def test_url_is_also_masked_in_managed_fields_and_keeps_its_owner():
    url = f"https://example.com/?a=1&token={VALUE}"
    go_encoded_url = json.dumps(url).replace("&", "\\u0026")
    field_set = {
        "f:set": {f"v:{go_encoded_url}": {}},
        "f:keyed": {f'k:{{"url":{go_encoded_url}}}': {"f:url": {}}},
        "f:map": {f"f:{url}": {}},
    }
    metadata = {"managedFields": [{"manager": "helm", "fieldsV1": {"f:spec": field_set}}]}
    masked_object = mask_object(
        {"kind": "Hook", "metadata": metadata, "spec": {"set": [url], "keyed": [{"url": url}], "map": {url: 1}}}
    )
    assert VALUE not in json.dumps(masked_object)
    assert [
        field["ownership"] for field in build_blame_result(masked_object)["fields"] if ".spec" in field["path"]
    ] == ["exact"] * 3


@pytest.mark.parametrize("fragment", ["://a:", "/;a", "/@sha256:", "#"])
def test_largest_annotation_is_masked_quickly(fragment):
    started = time.process_time()
    mask_object({"kind": "Pod", "metadata": {"annotations": {"a": "x://" + fragment * (2**18 // len(fragment))}}})
    assert time.process_time() - started < 1
