"""The report's files and texts."""

import json
import random
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from plugins.plugin_utils._report.formatting import format_duration
from plugins.plugin_utils._report.timeline import build_timeline
from plugins.plugin_utils._report.writer import write_report
from tests.unit.plan_samples import build_object, build_owner_references, build_pod
from tests.unit.report_samples import PASSWORD, format_time, make_drained_run, make_failed_run, make_refused_run

FILES = {"report.html", "report.json", "graph.dot", "graph.svg", "blame.txt"}


def read_all_output(report):
    files = [file.read_text() for file in report.path.iterdir()]
    return "\n".join([*files, report.closing_text, json.dumps(report.artifacts)])


def read_report_json(report):
    return json.loads((report.path / "report.json").read_text())


@pytest.mark.parametrize("make_run", [make_drained_run, make_refused_run, make_failed_run])
def test_every_outcome_gets_a_private_directory_without_secrets(tmp_path, make_run):
    run = replace(make_run(workloads=3), server=f"https://admin:{PASSWORD}@k8s.test")
    report = write_report(tmp_path / "new/reports", run)
    assert report.error == ""
    assert report.path.stat().st_mode & 0o777 == 0o700
    files = FILES | ({"consent.yml"} if make_run is make_refused_run else set())
    assert {file.name: file.stat().st_mode & 0o777 for file in report.path.iterdir()} == dict.fromkeys(files, 0o600)
    assert PASSWORD not in read_all_output(report)
    assert report.report_location.endswith(str(report.path / "report.html"))
    assert report.artifacts["truncated"] == []


def test_two_runs_in_one_second_get_separate_directories(tmp_path):
    assert len({write_report(tmp_path, make_drained_run(1)).path for _ in range(2)}) == 2


def test_graph_has_only_objects_related_to_the_planned_pods(tmp_path):
    run = make_drained_run(1)
    deployment = next(obj for obj in run.before if obj["kind"] == "Deployment")
    run.before.append(build_object("Secret", "key", {}, ownerReferences=build_owner_references(deployment)))
    run.before.append(build_pod("sibling", "worker-3", ownerReferences=build_owner_references(deployment)))
    graph = read_report_json(write_report(tmp_path, run))["graph"]
    before, after = ({vertex["name"] for vertex in graph[graph_key]["vertices"]} for graph_key in ("before", "after"))
    assert before == {
        "worker-1",
        "worker-3",
        "log-agent",
        "log-agent-0",
        "web",
        "web-1",
        "web-0",
        "sibling",
    }
    assert "web-0-new" in after
    assert "web-0" not in after


def test_refusal_ends_with_the_blocking_fields_and_their_parent_keys(tmp_path):
    report = write_report(tmp_path, make_refused_run(workloads=3))
    title, *excerpt = report.closing_text.split("\n\n")[1].splitlines()
    assert title == "Fields that block the drain in Deployment shop/checkout:"
    yaml_lines = [re.sub(r"^ *(helm \(.*?\))? *", "", line) for line in excerpt]
    assert yaml_lines == [
        "spec:",
        "strategy:",
        "type: Recreate",
        "template:",
        "spec:",
        "volumes:",
        "- emptyDir: {}",
        "name: store",
    ]
    assert len(re.findall("<mark>", (report.path / "report.html").read_text())) == 3
    assert f"-e @{report.path}/consent.yml" in report.report_location
    assert report.artifacts["consent"] == (report.path / "consent.yml").read_text().strip()


def test_outage_is_first_in_the_summary(tmp_path):
    report = write_report(tmp_path, make_failed_run(workloads=3))
    rows = report.closing_text.splitlines()
    assert "new, not Ready" in (report.path / "report.html").read_text()
    assert re.fullmatch(r"shop/web .* 4.2 s and counting +rolled back", rows[3])


def test_status_undone_is_displayed_as_rolled_back_and_stored_unchanged(tmp_path):
    run = make_failed_run(workloads=1, nodes=2)
    run.nodes[0]["status"] = "undone"
    report = write_report(tmp_path, run)
    page = (report.path / "report.html").read_text()
    assert re.search(r"worker-1 +rolled back", report.closing_text)
    assert page.count('<span class="badge warn">rolled back</span>') == 2
    assert "undone" not in page + report.closing_text
    stored = read_report_json(report)
    assert (stored["nodes"][0]["status"], stored["workloads"][0]["outcome"]) == ("undone", "undone")


def test_header_counts_each_workload_once_under_its_worst_outcome(tmp_path):
    run = make_drained_run(3)
    first_row = run.workloads[0]
    run.workloads.extend({**first_row, "from": "worker-2", "outcome": outcome} for outcome in ("disrupted", "moved"))
    page = (write_report(tmp_path, run).path / "report.html").read_text()
    figures = re.findall(r"<dt>(\d+)</dt><dd>(workload.*?)</dd>", page)
    assert figures == [("1", "workload disrupted"), ("2", "workloads moved")]


def test_ownership_tree_is_in_the_page_and_not_in_the_closing_text(tmp_path):
    report = write_report(tmp_path, make_drained_run(1))
    assert "└─ ReplicaSet web-1" in report.artifacts["graph"]["tree"]
    assert "└─ ReplicaSet web-1" in (report.path / "report.html").read_text()
    assert "ReplicaSet" not in report.closing_text


def test_overview_chart_shows_the_outages_of_workloads_and_services():
    run = make_drained_run(1, nodes=4, reboot=60)
    workload_fields = {"workload": "shop/web", "kind": "Deployment", "node": "worker-1"}
    run.events.extend(
        [
            {**workload_fields, "type": "outage_started", "time": format_time(10)},
            {"service": "shop/web", "type": "service_down", "time": format_time(11)},
            {**workload_fields, "type": "outage_ended", "time": format_time(50)},
            {"service": "shop/web", "type": "service_up", "time": format_time(52)},
        ]
    )
    outage_lanes = build_timeline(run).overview.lanes[4:]
    assert [(lane.kind, lane.label, bar.phase, bar.start, bar.end) for lane in outage_lanes for bar in lane.bars] == [
        ("Deployment", "shop/web", "outage", 10, 50),
        ("Service", "shop/web", "service-outage", 11, 52),
    ]


def test_unwritable_directory_loses_only_the_files(tmp_path):
    (tmp_path / "file").touch()
    report = write_report(tmp_path / "file/reports", make_refused_run(workloads=3))
    assert report.path is None
    assert "Not a directory" in report.error
    assert report.report_location == report.error
    assert "type: Recreate" in report.closing_text
    assert report.artifacts["plan"][0]["verdict"] == "blocked"


def test_broken_record_does_not_raise(tmp_path):
    report = write_report(tmp_path, replace(make_drained_run(1), ended="", plan=[{}]))
    assert report.error
    assert report.artifacts["summary"]["outcome"] == "drained"


def test_run_that_failed_before_it_read_anything_has_a_report(tmp_path):
    empty = dict.fromkeys(("nodes", "plan", "events", "workloads", "services", "before", "after", "blamed"), ())
    report = write_report(tmp_path, replace(make_failed_run(workloads=1), **{key: [] for key in empty}))
    assert "did not get Ready" in (report.path / "report.html").read_text()


def test_without_pygraphviz_only_the_svg_is_omitted(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    report = write_report(tmp_path, make_drained_run(1))
    assert {file.name for file in report.path.iterdir()} == FILES - {"graph.svg"}
    assert "pygraphviz" in read_report_json(report)["no_picture"]


def test_output_for_many_nodes_is_truncated_and_keeps_the_failures(tmp_path):
    run = make_drained_run(8, nodes=40, reboot=30)
    run.plan[-1].update(verdict="blocked", refuses=True)
    run.nodes[-1].update(status="blocked")
    report = write_report(tmp_path, run)
    assert len(json.dumps(report.artifacts)) < 200_000
    assert {"plan", "blame", "graph.dot"} <= set(report.artifacts["truncated"])
    assert report.artifacts["plan"][0]["refuses"]
    assert len(report.closing_text.splitlines()) < 80
    assert re.search(r"worker-40 +blocked", report.closing_text)
    assert len(read_report_json(report)["plan"]) == len(run.plan)


def test_every_field_of_report_json_is_documented(tmp_path):
    def collect_keys(value):
        if isinstance(value, dict):
            return set(value).union(*map(collect_keys, value.values()))
        return set().union(*map(collect_keys, value)) if isinstance(value, list) else set()

    page = (Path(__file__).parents[2] / "docs/reports.md").read_text()
    for run in (make_drained_run(1), make_refused_run(workloads=2)):
        assert [
            key for key in collect_keys(read_report_json(write_report(tmp_path, run))) if f"`{key}`" not in page
        ] == []


def test_presurge_overlaps_the_previous_reboot():
    timeline = build_timeline(make_drained_run(1, nodes=2, reboot=60))
    first, second = timeline.overview.lanes
    assert [bar.phase for bar in first.bars] == ["tainted", "cordoned", "empty", "tasks", "reboot", "empty"]
    reboot, surge = first.bars[4], timeline.nodes[1].lanes[1].bars[0]
    assert surge.phase == "surge"
    assert reboot.start < second.bars[0].start < surge.end < reboot.end


def test_outage_that_never_ended_runs_to_the_end():
    run = make_failed_run(workloads=1)
    (outage,) = [bar for bar in build_timeline(run).nodes[0].lanes[1].bars if bar.phase == "outage"]
    assert format_time(round(outage.end, 3)) == run.ended


@pytest.mark.parametrize("seed", range(20))
def test_events_in_any_order_and_of_any_type_stay_on_the_axis(seed):
    rng, run = random.Random(seed), make_drained_run(2, nodes=2, reboot=5)
    types = [*sorted({event["type"] for event in run.events}), "eviction_waiting", "outage_started", "undone", "new"]
    events = [
        {key: value for key, value in event.items() if rng.random() < 0.8}
        | {"type": rng.choice(types), "time": format_time(rng.uniform(0, 99))}
        for event in run.events
    ]
    timeline = build_timeline(replace(run, events=events))
    for chart in filter(None, [timeline.overview, *timeline.nodes]):
        assert len(chart.ticks) <= 10
        for bar in (bar for lane in chart.lanes for bar in lane.bars):
            assert 0 <= chart.to_percent(bar.start) <= chart.to_percent(bar.end) <= 100


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (0.01, "0.1 s"),
        (7.04, "7 s"),
        (59.99, "1 min"),
        (90, "1 min 30 s"),
        (7260, "2 h 1 min"),
        (None, "-"),
    ],
)
def test_durations_are_formatted(seconds, text):
    assert format_duration(seconds) == text
