"""A pod that holds a device of its node through a ResourceClaim cannot have a second copy elsewhere."""

from plugins.module_utils._read.optional_kinds import trim_optional_object
from tests.unit.plan_samples import DRAINED_NODE, build_object, build_workload, plan_node, plan_verdicts

SHARED = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu-0"}]}
THIS_NODE = {
    "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [DRAINED_NODE]}]}]
}


def build_claim(**allocation):
    return trim_optional_object(build_object("ResourceClaim", "gpu-0", {}, {"allocation": allocation}))


def test_singleton_with_a_device_of_this_node_or_an_unreadable_claim_is_downtime():
    for claims in ([build_claim(nodeSelector=THIS_NODE)], []):
        (decision,) = plan_node(*build_workload("web", pod_spec=SHARED), *claims)
        assert (decision.verdict, decision.refuses) == ("downtime", True)
        assert "ResourceClaim shop/gpu-0" in decision.reason


def test_replicas_that_share_the_device_must_all_stop_first():
    assert (
        plan_verdicts(
            *build_workload("web", DRAINED_NODE, DRAINED_NODE, pod_spec=SHARED), build_claim(nodeSelector=THIS_NODE)
        )
        == ["downtime"] * 2
    )


def test_device_that_every_node_reaches_or_a_claim_template_allows_a_surge():
    assert plan_verdicts(*build_workload("web", pod_spec=SHARED), build_claim()) == ["restart"]
    from_template = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
    assert plan_verdicts(*build_workload("web", pod_spec=from_template)) == ["restart"]
