"""Label selectors, and the indexes that avoid a linear scan."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._plan.scheduling.cluster_index import ClusterIndex
from plugins.module_utils._selectors import (
    SelectorIndex,
    format_selector,
    get_selector,
    matches_requirement,
    matches_selector,
    parse_selector,
)
from tests.unit.plan_samples import DRAINED_NODE, build_object, build_pod, build_snapshot

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
keys, values = st.sampled_from("abc"), st.sampled_from(["x", "y", ""])
labels = st.dictionaries(keys, values)
expressions = st.fixed_dictionaries(
    {"key": keys, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(values, min_size=1, max_size=3)}
) | st.fixed_dictionaries({"key": keys, "operator": st.sampled_from(["Exists", "DoesNotExist"])})
selectors = st.none() | st.fixed_dictionaries(
    {}, optional={"matchLabels": labels, "matchExpressions": st.lists(expressions, max_size=2)}
)


@pytest.mark.parametrize(
    ("operator", "values", "if_five", "if_absent"),
    [
        ("In", ["5"], True, False),
        ("NotIn", ["5"], False, True),
        ("Exists", None, True, False),
        ("DoesNotExist", None, False, True),
        ("Gt", ["4"], True, False),
        ("Lt", ["5"], False, False),
    ],
)
def test_selector_operators(operator, values, if_five, if_absent):
    requirement = {"key": "size", "operator": operator, "values": values}
    assert (matches_requirement(requirement, {"size": "5"}), matches_requirement(requirement, {})) == (
        if_five,
        if_absent,
    )


@pytest.mark.parametrize(
    ("kind", "spec", "selects"),
    [
        ("PodDisruptionBudget", {"selector": {}}, True),
        ("PodDisruptionBudget", {}, False),
        ("Service", {"selector": {}}, False),
        ("Service", {"selector": {"app": "web"}}, True),
        ("NetworkPolicy", {"podSelector": {}}, True),
    ],
)
def test_empty_selector_means_all_or_none_by_kind(kind, spec, selects):
    assert matches_selector(get_selector(build_object(kind, "a", spec)), {"app": "web"}) is selects


def test_selector_formatting():
    terms = [{"key": "b", "operator": "NotIn", "values": ["x", "y"]}, {"key": "c", "operator": "DoesNotExist"}]
    assert format_selector({"matchLabels": {"a": "x"}, "matchExpressions": terms}) == "a in (x),b notin (x,y),!c"


@seeded
@given(st.lists(st.tuples(selectors, st.sampled_from(["shop", "other"])), max_size=8), labels)
def test_selector_index_equals_a_scan(scoped_selectors, pod_labels):
    pdbs = [
        build_object("PodDisruptionBudget", str(index), {"selector": selector}, namespace=namespace)
        for index, (selector, namespace) in enumerate(scoped_selectors)
    ]
    matches = SelectorIndex(pdbs).find_selecting(build_pod("web", DRAINED_NODE, labels=pod_labels))
    assert sorted(int(obj["metadata"]["name"]) for obj in matches) == [
        index
        for index, (selector, namespace) in enumerate(scoped_selectors)
        if namespace == "shop" and matches_selector(selector, pod_labels)
    ]


@seeded
@given(selectors, st.lists(labels, max_size=8))
def test_pod_index_equals_a_scan(selector, labelled):
    cluster = ClusterIndex(
        build_snapshot(
            [build_pod(str(index), DRAINED_NODE, labels=pod_labels) for index, pod_labels in enumerate(labelled)]
        )
    )
    assert sorted(int(matches["metadata"]["name"]) for matches in cluster.find_matching_pods("shop", selector)) == [
        index for index, pod_labels in enumerate(labelled) if matches_selector(selector, pod_labels)
    ]


@pytest.mark.parametrize(
    ("text", "scoped_selectors"),
    [
        ("a=x", True),
        (" a == x , !c ", True),
        ("a!=x", False),
        ("a in (x, y),b", True),
        ("b notin (y)", False),
        ("c", False),
    ],
)
def test_selector_is_parsed_in_kubectl_syntax(text, scoped_selectors):
    assert matches_selector(parse_selector("skip_pods", text), {"a": "x", "b": "y"}) is scoped_selectors


@pytest.mark.parametrize("text", ["a in", "a=x y", "=x", "a=(x)", "a in (x", "{{ a }}"])
def test_invalid_selector_names_its_option(text):
    with pytest.raises(MaintenanceError, match="skip_pods: "):
        parse_selector("skip_pods", text)
