"""A mistyped variable name is refused, and the refusal never suggests a consent."""

import pytest

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._plan.policy import Consent
from plugins.plugin_utils._role.variable_names import reject_unknown_variables


def get_refusal(variable):
    with pytest.raises(MaintenanceError) as raised:
        reject_unknown_variables(["inventory_hostname", variable])
    return str(raised.value)


@pytest.mark.parametrize(
    "variable",
    [
        "node-maintenance-state",
        "node_maintenance-state",
        "node.maintenance.state",
        "node_maintainance_state",
        "node_maintanence_state",
        "nodes_maintenance_state",
        "ndoe_maintenance_state",
        "nodemaintenance_state",
        "nodeMaintenanceState",
        "NODE_MAINTENANCE_STATE",
        "node_maintenance_STATE",
        "node_maintenance_status",
        "node-maintenance-status",
    ],
)
def test_mistyped_name_is_refused_with_the_correct_one(variable):
    assert f"There is no variable {variable}. Did you mean node_maintenance_state?" in get_refusal(variable)


@pytest.mark.parametrize("variable", ["node_maintenance_check", "node_maintenance_dry_run", "node-maintenance-check"])
def test_name_for_a_dry_run_points_to_check_mode(variable):
    assert "--check" in get_refusal(variable)


@pytest.mark.parametrize("consent", [consent.value for consent in Consent])
def test_consent_is_never_suggested(consent):
    for variable in (
        f"node_maintenance_{consent[:-1]}",
        f"node_maintenance_no_{consent}",
        f"NODE_MAINTENANCE_{consent}",
    ):
        assert "Did you mean" not in get_refusal(variable)


@pytest.mark.parametrize(
    "variable",
    [
        "node_maintenance",
        "node_maintenance_state",
        "node_maintenance_result",
        "_node_maintenance_run",
        "my_node_maintenance_state",
        "os_maintenance_reboot",
        "pod_maintenance_state",
        "nodes_maintenance_window",
        "node_maintainer_state",
        "node_name",
    ],
)
def test_other_variables_are_accepted(variable):
    assert reject_unknown_variables([variable]) is None
