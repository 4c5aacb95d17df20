"""The output of a failed task is masked wherever the role stores or sends it."""

import json

from tests.lab.monitoring import Receiver


def test_failed_task_output_is_masked_in_every_destination(cluster, ansible):
    output = "cannot fetch https://ci:S3CRET-1@repo.invalid/x.deb with token=S3CRET-2 or S3CRET-3 for S3CRET-4"
    tasks, log_file = ansible.directory / "tasks.yml", ansible.directory / "events.jsonl"
    task = {"name": "Download", "ansible.builtin.raw": f"echo '{output}' >&2; false", "delegate_to": "localhost"}
    tasks.write_text(json.dumps([task]))
    credentials = {"bearer_token": "S3CRET-3", "headers": {"X-Scope-OrgID": "S3CRET-4"}}
    audit = cluster.start_audit()
    with Receiver() as receiver:
        receiver.page = json.dumps({"status": "success", "data": {"resultType": "vector", "result": []}})
        variables = {
            "tasks": tasks,
            "log_file": log_file,
            "notify": receiver.url.replace("http", "json"),
            "gates": [{"prometheus": receiver.url, "query": "ALERTS", **credentials}],
        }
        run = ansible.run_maintenance("node-1", variables)

    assert run.rc != 0 and "https://(masked)@repo.invalid/x.deb with token=(masked) or (masked)" in run.message
    assert "S3CRET-4" in [headers.get("X-Scope-OrgID") for headers in receiver.headers]
    destinations = {
        "Lease": cluster.get_lease(),
        "Events": cluster.list("event", "default"),
        "API writes": [write.body for write in audit.list_writes()],
        "log_file": log_file.read_text(),
        "notifications": receiver.posted,
        "artifact": run.stats,
        "report.json": (run.report / "report.json").read_text(),
        "report.html": (run.report / "report.html").read_text(),
        # Ansible prints the failed task's own result, which only the task's no_log hides.
        "progress": [line.text for line in run.lines if "Maintenance of node-1 failed" in line.text],
    }
    for name, content in destinations.items():
        assert "repo.invalid" in str(content) and "S3CRET" not in str(content), name
