"""graph_info against a real cluster, with the controller manager's own graph as the oracle."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pygraphviz
import pytest

from tests.lab import ApiError, App, wait_until

PASSWORD = "hunter2-in-an-annotation"
MISSING_OWNER = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "{{ 6 * 7 }},a=b", "uid": "0" * 32}


def make_object(api_version, kind, name, *owners, metadata=None, **rest):
    references = [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
        | {key: owner.get("metadata", owner)[key] for key in ("name", "uid")}
        for owner in owners
    ]
    metadata = {"name": name, "ownerReferences": references, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def create_crd(cluster, kind, scope):
    plural = f"{kind.lower()}s"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "graph.test", "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]}
    cluster.apply(make_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.graph.test", spec=spec))
    wait_until(lambda: cluster.list(kind) is not None, 30, kind, ignore=(KeyError, ApiError))


def run_graph_info(ansible, *arguments, **keywords):
    """Run one task for each of `arguments` in a single playbook, because playbook startup is slower than a task."""
    tasks = [
        {"graceful.k8s.graph_info": task_arguments, "ignore_errors": True, **keywords} for task_arguments in arguments
    ]
    return ansible.run_tasks(tasks).get_results("graph_info")


def get_edges(result, relation="owned_by"):
    return {(edge["source"], edge["target"]) for edge in result["edges"] if edge["relation"] == relation}


def get_named_edges(result):
    names = {vertex["uid"]: vertex["kind"] + " " + vertex["name"].split("-")[0] for vertex in result["vertices"]}
    return {(names[edge["source"]], edge["relation"], names[edge["target"]]) for edge in result["edges"]}


def get_garbage_collector_edges(cluster, uid=None):
    graph = pygraphviz.AGraph(string=cluster.get_ownership_graph(uid))
    uids = {node: re.search(r"uid=([\w-]+)", node.attr["label"])[1] for node in graph.nodes()}
    return {(uids[source], uids[target]) for source, target in graph.edges()}


def test_ownership_matches_the_garbage_collector_graph(cluster, namespace, ansible):
    create_crd(cluster, "Widget", "Namespaced")
    create_crd(cluster, "Factory", "Cluster")
    # A fresh controller manager knows the new kinds at once; a running one takes up to 30 s.
    cluster.restart("controller-manager")
    other_namespace = cluster.create_namespace()
    factory = cluster.create(make_object("graph.test/v1", "Factory", "plant"))
    widget = cluster.create(make_object("graph.test/v1", "Widget", "gear", factory), namespace)
    cluster.create(make_object("graph.test/v1", "Widget", "cog", factory), other_namespace)
    secret = cluster.create(make_object("v1", "Secret", "key", widget), namespace)
    cluster.create(make_object("v1", "ConfigMap", "shared", widget, secret), namespace)
    # The garbage collector deletes an orphan. The finalizer keeps it, and so its missing owner, in the graph.
    orphan = cluster.create(
        make_object("v1", "ConfigMap", "orphan", MISSING_OWNER, metadata={"finalizers": ["graph.test/a"]}), namespace
    )
    cluster.deploy(namespace, App("web", replicas=2), App("db", kind="StatefulSet"), App("agent", kind="DaemonSet"))
    wait_until(lambda: "deletionTimestamp" in cluster.get("cm", "orphan", namespace)["metadata"], 60, "the collector")
    web = cluster.get("deploy", "web", namespace)["metadata"]["uid"]
    owned_by = {"relations": ["owned_by"]}
    try:
        cluster_graph, by_uid, by_name = run_graph_info(
            ansible, {}, {"uid": web, **owned_by}, {"kind": "widget", "name": "gear", **owned_by}
        )
        expected = get_garbage_collector_edges(cluster)
    finally:
        cluster.patch("cm", "orphan", {"metadata": {"finalizers": None}}, namespace)

    # The garbage collector drops a missing owner after processing its dependents, which still reference it.
    missing_owner_edge = (orphan["metadata"]["uid"], MISSING_OWNER["uid"])
    assert get_edges(cluster_graph) == expected | {missing_owner_edge}
    assert cluster_graph["gaps"] == []
    assert get_edges(by_uid) == get_garbage_collector_edges(cluster, web)
    assert get_edges(by_name) == get_garbage_collector_edges(cluster, widget["metadata"]["uid"])
    assert {vertex["name"] for vertex in by_name["vertices"]} == {"plant", "gear", "cog", "key", "shared"}
    assert [vertex["name"] for vertex in cluster_graph["vertices"] if vertex["missing"]] == [MISSING_OWNER["name"]]
    assert "orphan" in [vertex["name"] for vertex in cluster_graph["vertices"] if vertex["deleting"]]


@pytest.fixture(scope="module")
def shop(api_only):
    """Pods of one Deployment on two nodes, with their related objects, and a second namespace of 1,100 ConfigMaps."""
    cluster = api_only
    for name in ("shop", "crowd"):
        cluster.create_namespace(name)
        cluster.create_token(name, "default")
    for name in ("near", "far"):
        cluster.add_fake_node(name)
    workload, service, pdb = App("web", pdb={"minAvailable": 1}).build_manifests("app")
    deployment = cluster.create(workload, "shop")
    spec = {key: workload["spec"][key] for key in ("selector", "template")}
    replica_set = cluster.create(make_object("apps/v1", "ReplicaSet", "web-1", deployment, spec=spec), "shop")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    storage = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk"}
    disk = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/tmp"}}
    last_applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": PASSWORD}}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    pods = [
        make_object("v1", "Pod", f"web-{node}", replica_set, metadata={"labels": {"app": "web"}}, spec=spec)
        for node in ("near", "far")
        for spec in [{"nodeName": node, "containers": [{"name": "app", "image": "app"}], "volumes": volumes}]
    ]
    for manifest in (
        *(service, pdb, *pods),
        make_object(
            "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target, "maxReplicas": 3}
        ),
        make_object("v1", "PersistentVolumeClaim", "data", spec=storage),
        make_object("v1", "PersistentVolume", "disk", spec=disk),
        make_object(
            "v1",
            "ConfigMap",
            "settings",
            cluster.create(make_object("v1", "Secret", "key", metadata=last_applied), "shop"),
        ),
        make_object("v1", "ConfigMap", "orphan", MISSING_OWNER),
    ):
        cluster.create(manifest, "shop")
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda n: cluster.create(make_object("v1", "ConfigMap", f"{n}-{'x' * 200}"), "crowd"), range(1100))
        )
    return cluster


@pytest.fixture
def runner(shop):
    ansible = shop.create_runner()
    yield ansible
    ansible.close()


def test_node_graph_reads_and_shows_only_objects_affected_by_a_drain(shop, runner):
    audit = shop.start_audit()
    (result,) = run_graph_info(runner, {"node": "near"})

    assert get_named_edges(result) == {
        ("Pod web", "owned_by", "ReplicaSet web"),
        ("ReplicaSet web", "owned_by", "Deployment web"),
        ("Deployment web", "scaled_by", "HorizontalPodAutoscaler web"),
        ("Pod web", "runs_on", "Node near"),
        ("Pod web", "served_by", "Service web"),
        ("Pod web", "protected_by", "PodDisruptionBudget web"),
        ("Pod web", "mounts", "PersistentVolumeClaim data"),
        ("PersistentVolumeClaim data", "bound_to", "PersistentVolume disk"),
    }
    assert result["vertex_count"] == 9
    assert not result["changed"]
    lists = [request.uri for request in audit.list_requests() if request.verb == "list"]
    assert lists
    assert all("fieldSelector" in uri or "/namespaces/shop/" in uri for uri in lists)
    assert not any("secrets" in uri for uri in lists)


def test_format_follows_the_suffix_and_omits_annotations(runner, tmp_path):
    files = {suffix: tmp_path / f"shop.{suffix}" for suffix in ("dot", "mmd", "json", "svg", "txt")}
    calls = [{"namespace": "shop", "dest": str(file)} for file in files.values()]
    *written, repeated, inline = run_graph_info(runner, *calls, calls[0], {"namespace": "shop", "format": "dot"})

    assert all(result["changed"] for result in written)
    assert not repeated["changed"]
    assert inline["content"] == files["dot"].read_text()
    assert pygraphviz.AGraph(string=inline["content"]).number_of_edges() == inline["edge_count"]
    assert json.loads(files["json"].read_text())["edges"] == inline["edges"]
    assert MISSING_OWNER["name"] in "".join(ElementTree.parse(files["svg"]).getroot().itertext())
    assert files["mmd"].read_text().startswith("flowchart")
    assert f"Deployment shop/{MISSING_OWNER['name']} (missing)" in inline["tree"] in files["txt"].read_text()
    assert "Secret shop/key" in inline["tree"]
    assert PASSWORD not in json.dumps(inline) + "".join(file.read_text() for file in files.values())
    assert {file.stat().st_mode & 0o777 for file in files.values()} == {0o600}


def test_graph_info_runs_as_a_module_on_a_host(runner, tmp_path):
    keywords = {"async": 60, "poll": 1, "vars": {"ansible_async_dir": str(tmp_path)}}
    (result,) = run_graph_info(runner, {"kind": "deploy", "name": "web", "format": "svg"}, **keywords)

    assert result["content"].rstrip().endswith("</svg>")
    assert {vertex["name"] for vertex in result["vertices"] if vertex["kind"] == "Node"} == {"near", "far"}


def test_large_graph_is_written_to_dest_but_not_as_svg(runner, tmp_path):
    saved, svg_result = run_graph_info(
        runner, {"dest": str(tmp_path / "all.json")}, {"dest": str(tmp_path / "all.svg")}
    )

    assert saved["truncated"]
    assert "vertices" not in saved
    assert len(json.loads((tmp_path / "all.json").read_text())["vertices"]) == saved["vertex_count"] > 1100
    assert "too large for SVG or Mermaid. Narrow it with namespace" in svg_result["msg"]
    assert not (tmp_path / "all.svg").exists()


def test_invalid_options_are_explained(runner):
    invalid_options = {
        "There is no Node 'naer'. Nearest: near": {"node": "naer"},
        "There is no Namespace 'shpo'. Nearest: shop": {"namespace": "shpo"},
        "There is no Deployment 'wbe' in the namespace shop. Nearest: web": {
            "kind": "deploy",
            "namespace": "shop",
            "name": "wbe",
        },
        "in each of crowd, shop. Set namespace": {"kind": "sa", "name": "default"},
        "No object in the namespace shop has the UID": {"uid": "1", "namespace": "shop"},
        "kind and name must both be set": {"kind": "pod"},
        "Cannot infer the format": {"dest": "graph.png"},
    }
    for expected, result in zip(invalid_options, run_graph_info(runner, *invalid_options.values()), strict=True):
        assert expected in result["msg"]


def test_forbidden_secrets_and_an_unavailable_aggregated_api_give_a_partial_graph(shop, runner):
    groups = [group["name"] for group in shop.request("GET", "/apis")["groups"]]
    core = [resource["name"] for resource in shop.request("GET", "/api/v1")["resources"]]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": [name for name in core if name != "secrets"], "verbs": ["list"]},
    ]
    rbac = "rbac.authorization.k8s.io"
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "viewer"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "shop", "name": "viewer"}],
    }
    shop.create(make_object(f"{rbac}/v1", "ClusterRole", "viewer", rules=rules))
    shop.create(make_object(f"{rbac}/v1", "ClusterRoleBinding", "viewer", **binding))
    unavailable_api = {"group": "dead.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    unavailable_api |= {"service": {"namespace": "shop", "name": "absent"}, "insecureSkipTLSVerify": True}
    shop.create(make_object("apiregistration.k8s.io/v1", "APIService", "v1.dead.test", spec=unavailable_api))
    try:
        wait_until(lambda: "dead.test" in str(shop.request("GET", "/apis")), 30, "discovery to name the API")
        (result,) = run_graph_info(
            runner, {"namespace": "shop", "kubeconfig": str(shop.create_kubeconfig("shop", "viewer"))}
        )
    finally:
        shop.delete("APIService", "v1.dead.test")

    assert [(gap["api_version"], gap["kind"]) for gap in result["gaps"]] == [("dead.test/v1", ""), ("v1", "Secret")]
    assert "forbidden" in result["gaps"][1]["reason"]
    assert ("Pod web", "owned_by", "ReplicaSet web") in get_named_edges(result)
    assert [vertex["missing"] for vertex in result["vertices"] if vertex["kind"] == "Secret"] == [None]
