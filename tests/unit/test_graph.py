"""Graph building, traversal and output formats."""

import html
import random
import re
import sys
from xml.etree import ElementTree

import pygraphviz
import pytest

from plugins.module_utils._graph.build import build_graph
from plugins.module_utils._graph.errors import GraphTooLargeError, RenderError
from plugins.module_utils._graph.formats.data import to_data
from plugins.module_utils._graph.formats.dot import to_dot
from plugins.module_utils._graph.formats.mermaid import to_mermaid
from plugins.module_utils._graph.formats.svg import to_svg
from plugins.module_utils._graph.formats.tree import to_tree
from plugins.module_utils._graph.references import trim_for_graph
from plugins.module_utils._graph.traversal import extract_reachable_subgraph, find_ownership_component
from plugins.module_utils._objects import get_uid

NAMES_WITH_SYNTAX = [
    'a"]; x -> y [label="',
    "ends in \\",
    "\\N \\G \\l",
    "<b>&amp;</b>",
    "{{ 6 * 7 }}",
    "charset=",
    "`é` #35; %%",
]


def make_object(api_version, kind, namespace, name, owner=None, labels=None, **spec):
    metadata = {"name": name, "uid": f"{kind}-{namespace}-{name}", "labels": labels or {}}
    if namespace:
        metadata["namespace"] = namespace
    if owner:
        reference = {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **reference}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def make_shop_objects():
    labels = {"app": "web"}
    deployment = make_object("apps/v1", "Deployment", "shop", "web")
    replica_set = make_object("apps/v1", "ReplicaSet", "shop", "web-1", deployment)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "tmp", "ephemeral": {}}]
    return [
        deployment,
        replica_set,
        make_object("v1", "Pod", "shop", "web-1-a", replica_set, labels, nodeName="near", volumes=volumes),
        make_object("v1", "Pod", "shop", "web-1-b", replica_set, labels),
        make_object("v1", "Pod", "other", "web", None, labels, nodeName="near"),
        make_object("v1", "Node", "", "near"),
        make_object("v1", "Service", "shop", "web", selector=labels),
        make_object("v1", "Service", "shop", "external"),
        make_object("policy/v1", "PodDisruptionBudget", "shop", "all", selector={}),
        make_object("policy/v1", "PodDisruptionBudget", "shop", "none"),
        make_object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "shop",
            "web",
            scaleTargetRef={"kind": "Deployment", "name": "web"},
        ),
        make_object("v1", "PersistentVolumeClaim", "shop", "data", volumeName="disk"),
        make_object("v1", "PersistentVolume", "", "disk"),
    ]


def make_random_ownership(seed):
    """Return objects with random ownerReferences, including self-references, cycles and missing owners."""
    rng = random.Random(seed)
    objects = [make_object("v1", "ConfigMap", "shop", f"n{number}x") for number in range(rng.randint(1, 25))]
    for obj in objects:
        names = {f"n{rng.randrange(30)}x" for _ in range(rng.choice((0, 1, 1, 2, 3)))}
        obj["metadata"]["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": f"ConfigMap-shop-{name}"} for name in names
        ]
    return objects


def test_tree_shows_every_relation():
    assert to_tree(build_graph(make_shop_objects())).splitlines() == [
        "Pod other/web  on near",
        "Deployment shop/web  HPA web",
        "└─ ReplicaSet web-1",
        "   ├─ Pod web-1-a  on near, PDB all, PVC data, PVC web-1-a-tmp (missing), Service web",
        "   └─ Pod web-1-b  PDB all, Service web",
        "PVC shop/data  PV disk",
        "PDB shop/none",
        "Service shop/external",
    ]


def test_trimming_keeps_the_graph_and_drops_annotations():
    objects = make_shop_objects()
    for obj in objects:
        obj["metadata"]["annotations"] = {"copy": "hunter2"}
    assert build_graph(map(trim_for_graph, objects)) == build_graph(objects)
    assert "hunter2" not in str([trim_for_graph(obj) for obj in objects])


def test_relations_can_be_omitted():
    graph = build_graph(make_shop_objects(), ["owned_by"])
    assert {edge.relation for edge in graph.edges} == {"owned_by"}
    assert not any(vertex.missing for vertex in graph.vertices.values())


def test_custom_kind_is_not_the_builtin_of_that_name():
    knative = make_object("serving.knative.dev/v1", "Service", "shop", "fn", selector={"app": "web"})
    assert get_uid(knative) not in {edge.target for edge in build_graph([*make_shop_objects(), knative]).edges}


def test_owner_recreated_with_the_same_name_is_missing():
    old = make_object("apps/v1", "Deployment", "shop", "web")
    new = {**old, "metadata": {**old["metadata"], "uid": "new"}}
    objects = [new, make_object("apps/v1", "ReplicaSet", "shop", "web-1", old)]
    assert build_graph(objects).vertices[get_uid(old)].missing is True
    assert build_graph(objects, unread={("apps", "Deployment")}).vertices[get_uid(old)].missing is None


def test_shared_node_or_service_adds_no_other_pod():
    subgraph = extract_reachable_subgraph(build_graph(make_shop_objects()), ["Pod-shop-web-1-a"])
    assert [vertex.name for vertex in subgraph.vertices.values() if vertex.kind == "Pod"] == ["web-1-a"]
    assert {"near", "disk"} < {vertex.name for vertex in subgraph.vertices.values()}


@pytest.mark.parametrize("seed", range(30))
def test_any_ownership_graph_is_written_completely_and_deterministically(seed):
    objects = make_random_ownership(seed)
    graph = build_graph(objects)
    assert to_data(build_graph(reversed(objects))) == to_data(graph)
    first_occurrences = [line for line in to_tree(graph).splitlines() if "(see above)" not in line]
    assert sorted(re.findall(r"n\d+x", "\n".join(first_occurrences))) == sorted(
        vertex.name for vertex in graph.vertices.values()
    )
    assert set(pygraphviz.AGraph(string=to_dot(graph)).edges()) == {edge[:2] for edge in graph.edges}
    components = {uid: find_ownership_component(graph, uid) for uid in graph.vertices}
    assert all(components[edge.source] == components[edge.target] for edge in graph.edges)


def test_long_chain_of_owners_needs_no_recursion():
    objects = [make_object("v1", "ConfigMap", "shop", "0")]
    for number in range(1, 3000):
        objects.append(make_object("v1", "ConfigMap", "shop", str(number), objects[-1]))
    assert len(to_tree(build_graph(objects)).splitlines()) == 3000


@pytest.mark.parametrize("name", NAMES_WITH_SYNTAX)
def test_names_are_escaped(name):
    owner = make_object("v1", "ClusterRole", "", name)
    graph = build_graph([owner, make_object("v1", "ConfigMap", "shop", "plain", owner)])
    svg = ElementTree.fromstring(to_svg(graph))
    texts = [element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert sorted(texts) == sorted(["ClusterRole", name, "ConfigMap", "shop/plain"])
    label = re.fullmatch(r'  v0\["ClusterRole<br>((?:[\w ./-]|#\d+;)+)"\]', to_mermaid(graph).splitlines()[1])[1]
    assert html.unescape(label.replace("#", "&#")) == name


def test_control_characters_add_no_line_and_keep_the_svg_valid():
    owner = make_object("v1", "Kind\n", "shop", "a\nb\x1b[2J\x00\uffff")
    graph = build_graph([make_object("v1", "ConfigMap", "shop", "plain", owner)])
    assert len(to_tree(graph).splitlines()) == 2
    assert "\x1b" not in to_tree(graph)
    ElementTree.fromstring(to_svg(graph))


@pytest.mark.parametrize("writer", [to_svg, to_mermaid])
def test_graph_above_the_size_limit_is_rejected(writer):
    owner = make_object("v1", "ConfigMap", "shop", "owner")
    with pytest.raises(GraphTooLargeError):
        writer(build_graph(make_object("v1", "ConfigMap", "shop", str(number), owner) for number in range(1001)))


def test_missing_pygraphviz_error_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(RenderError, match="pip install pygraphviz"):
        to_svg(build_graph(make_shop_objects()))
