"""The progress line of a rolled-back node names only what the rollback removed."""

import pytest

from plugins.module_utils._state.node_patches import format_rollback
from plugins.module_utils._state.records import DRAIN_TAINT, SOFT_TAINT

OTHER_TAINT = {"key": "example.com/dedicated", "effect": "NoSchedule"}
TAINTED = {"taints": [DRAIN_TAINT]}
CORDONED = {"unschedulable": True}


def build_node(spec):
    return {"kind": "Node", "metadata": {"name": "node-1"}, "spec": spec}


@pytest.mark.parametrize(
    ("spec_before", "spec_after", "expected_suffix"),
    [
        pytest.param(TAINTED | CORDONED, {}, ": removed the drain taint and the cordon", id="taint and cordon"),
        pytest.param(TAINTED, {}, ": removed the drain taint", id="taint only"),
        pytest.param(CORDONED, {"unschedulable": False}, ": removed the cordon", id="cordon only"),
        pytest.param(TAINTED | CORDONED, CORDONED, ": removed the drain taint", id="cordon is kept"),
        pytest.param(TAINTED | CORDONED, TAINTED, ": removed the cordon", id="taint is kept"),
        pytest.param(
            {"taints": [OTHER_TAINT, DRAIN_TAINT]},
            {"taints": [OTHER_TAINT]},
            ": removed the drain taint",
            id="another taint is kept",
        ),
        pytest.param({"taints": [SOFT_TAINT, OTHER_TAINT]}, {"taints": None}, "", id="no drain taint"),
        pytest.param(None, None, "", id="no spec"),
    ],
)
def test_format_rollback_names_only_what_was_removed(spec_before, spec_after, expected_suffix):
    assert format_rollback(build_node(spec_before), build_node(spec_after)) == f"rolled back node-1{expected_suffix}"
