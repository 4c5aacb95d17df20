"""The keys that programs read from report.json and from the AWX artifacts."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from plugins.plugin_utils._report.writer import write_report
from tests.unit import report_samples

# Output of the released format_version 1. Never regenerate these files from later code.
SAMPLE_DIRECTORY = Path(__file__).parent / "report_format_1"


def collect_key_paths(value, path=""):
    if isinstance(value, list):
        return {key_path for item in value for key_path in collect_key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {key_path for key, child in value.items() for key_path in collect_key_paths(child, f"{path}.{key}")} | {
            path
        }
    return {path}


@pytest.mark.parametrize(
    ("outcome", "make_run"),
    [("drained", report_samples.make_drained_run), ("refused", report_samples.make_refused_run)],
)
def test_every_key_of_format_version_1_is_still_written(tmp_path, outcome, make_run):
    report = write_report(tmp_path, make_run(workloads=1))
    actual = {"report": json.loads((report.path / "report.json").read_text()), "artifacts": report.artifacts}
    expected = json.loads((SAMPLE_DIRECTORY / f"{outcome}.json").read_text())

    assert collect_key_paths(expected) - collect_key_paths(actual) == set()
    for key in ("format_version", "outcome", "state"):
        assert actual["report"][key] == expected["report"][key]


def test_every_key_of_a_real_report_of_release_0_2_is_still_written(tmp_path):
    expected = json.loads((Path(__file__).parents[1] / "integration/report_of_0.2.json").read_text())
    # The role supplies these values. tests/integration/test_upgrade.py checks the keys of `nodes`.
    run = replace(report_samples.make_drained_run(reboot=5), nodes=expected["nodes"], variables=expected["variables"])
    run.events.extend(event for event in expected["events"] if event["type"] in ("stage", "node_ready"))
    actual = json.loads((write_report(tmp_path, run).path / "report.json").read_text())

    assert collect_key_paths(expected) - collect_key_paths(actual) == set()
