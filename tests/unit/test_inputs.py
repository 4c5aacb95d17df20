"""Parsing of option values from the command line and from AWX surveys."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._inputs import (
    MAX_DURATION_SECONDS,
    parse_duration,
    parse_names,
    parse_node_count,
    parse_timeout,
    parse_workload_patterns,
)

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (90, 90),
        ("90", 90),
        ("90s", 90),
        ("5m", 300),
        ("1h30m", 5400),
        (" 1H 30M\r\n", 5400),
        (0.5, 0.5),
        ("250ms", 0.25),
    ],
)
def test_valid_durations_are_parsed(value, seconds):
    assert parse_duration("wait", value) == seconds


@pytest.mark.parametrize("value", ["", None, True, -1, "5 minutes", "1h30", "1e3", "nan", "31d", "9" * 99, "５m", [5]])
def test_invalid_duration_names_its_option(value):
    with pytest.raises(MaintenanceError, match=r"^wait: .* 1h30m"):
        parse_duration("wait", value)


@seeded
@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99))
def test_parts_of_a_duration_add_up(hours, minutes, seconds):
    assert parse_duration("wait", f"{hours}h{minutes}m{seconds}s") == hours * 3600 + minutes * 60 + seconds


@seeded
@given(st.text("0123456789.smhd -") | st.text() | st.floats() | st.integers())
def test_any_value_is_a_duration_in_range_or_a_clear_failure(value):
    try:
        assert 0 <= parse_duration("wait", value) <= MAX_DURATION_SECONDS
    except MaintenanceError as failure:
        assert str(failure).startswith("wait: ")


def test_timeout_of_zero_is_refused():
    with pytest.raises(MaintenanceError, match="0 is not a valid timeout"):
        parse_timeout("wait", "0s")


@pytest.mark.parametrize(
    "value", ["a,b", " a , b,", "\ufeffa\r\nb\r\n", ["a", "b", "a"], ["a b"], ("a", None, "", "b")]
)
def test_name_lists_are_parsed(value):
    assert parse_names(value) == ("a", "b")


@pytest.mark.parametrize("value", [False, "false", "False\r\n", "no", "n", "f", "off", 0, 0.0, "", None, [], ["false"]])
def test_surveys_false_consents_to_nothing(value):
    assert parse_workload_patterns("allow_downtime", value) == ()


@pytest.mark.parametrize("value", [True, "true", " TRUE ", "yes", "y", "t", "on", 1, "1", 1.0])
def test_true_consents_to_everything(value):
    assert parse_workload_patterns("allow_downtime", value) == ("*/*",)


@pytest.mark.parametrize(
    "value", ["web", "*", "shop/", "a/b/c", "Shop/Web", "true,shop/web", "flase", {"shop/web": False}]
)
def test_invalid_pattern_is_rejected(value):
    with pytest.raises(MaintenanceError, match="allow_downtime: "):
        parse_workload_patterns("allow_downtime", value)


@pytest.mark.parametrize(("value", "nodes"), [(2, 2), ("2", 2), ("25%", 2), ("1%", 1), ("100 %", 10)])
def test_node_counts_are_parsed(value, nodes):
    assert parse_node_count("max_unavailable", value, 10) == nodes


@pytest.mark.parametrize("value", [0, "0%", "101%", -1, 1.5, True, "", None])
def test_invalid_node_count_is_rejected(value):
    with pytest.raises(MaintenanceError, match="max_unavailable: "):
        parse_node_count("max_unavailable", value, 10)
