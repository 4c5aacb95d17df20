"""Resolving a kind, plural or short name to a resource."""

import pytest

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._kube.discovery import Discovery, Gap, ServedResource

CORE = ServedResource("v1", "Service", "services", short_names=("svc",))
KNATIVE = ServedResource("serving.knative.dev/v1", "Service", "services")
NEW, OLD = (ServedResource(f"a.io/{version}", "Widget", "widgets", short_names=("wd",)) for version in ("v2", "v1"))
OTHER = ServedResource("b.io/v1", "Widget", "widgets")
DISCOVERY = Discovery((CORE, KNATIVE, NEW, OLD, OTHER), (Gap("metrics.k8s.io/v1beta1", "no answer"),))


def test_resources_are_the_preferred_versions():
    assert DISCOVERY.resources == [CORE, KNATIVE, NEW, OTHER]


@pytest.mark.parametrize(
    ("kind", "api_version", "expected"),
    [
        (" SERVICE ", None, CORE),
        ("services.serving.knative.dev", None, KNATIVE),
        ("wd", None, NEW),
        ("Widget", "a.io/v1", OLD),
        ("widgets.v1.a.io", None, OLD),
    ],
)
def test_name_resolves(kind, api_version, expected):
    assert DISCOVERY.resolve(kind, api_version) == expected


@pytest.mark.parametrize(
    ("kind", "api_version", "message"),
    [
        ("widget", None, "widgets.a.io or widgets.b.io"),
        ("Servce", None, "Nearest: Service.*metrics.k8s.io/v1beta1 could not be read"),
        ("svc", "v2", "only as v1"),
        ("", None, "no kind"),
    ],
)
def test_unresolved_name_reports_the_reason(kind, api_version, message):
    with pytest.raises(MaintenanceError, match=message):
        DISCOVERY.resolve(kind, api_version)
