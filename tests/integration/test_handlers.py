"""A handler runs on the node whose task file notified it, while that node is drained."""

import json

import pytest

ROLE = {"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"}}


class HandlerLog:
    """Handlers that log their name, their node, the machine that ran them, and whether the node was cordoned."""

    def __init__(self, cluster, directory):
        self._directory = directory
        self._kubectl = f"{cluster.provider.bin}/kubectl --kubeconfig {cluster.kubeconfig}"
        self._path = directory / "handlers.log"
        self._path.touch()

    def build_handler(self, name, fails_on=None):
        query = "get node ' ~ node_maintenance_node ~ ' -o jsonpath={.spec.unschedulable}"
        state = f"{{{{ 'drained' if lookup('pipe', '{self._kubectl} {query}') == 'true' else 'serving' }}}}"
        script = f"echo {name} {{{{ node_maintenance_node }}}} $(hostname) {state} >>{self._path}"
        return {"name": name, "ansible.builtin.raw": f"{script}; test $(hostname) != {fails_on}"}

    def build_play_handler(self, name):
        return {"name": name, "ansible.builtin.raw": f"echo {name} {{{{ inventory_hostname }}}} >>{self._path}"}

    def write_file(self, name, *entries):
        path = self._directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(entries))
        return str(path)

    def write_role(self, name):
        """Return a task that includes a role, which notifies its own handler `name`."""
        self.write_file(f"{name}/tasks/main.yml", build_notifier(name))
        self.write_file(f"{name}/handlers/main.yml", self.build_handler(name))
        return {"ansible.builtin.include_role": {"name": str(self._directory / name)}}

    def read_lines(self):
        return self._path.read_text().splitlines()


def build_notifier(*handlers):
    return {"ansible.builtin.debug": {"msg": "changed"}, "changed_when": True, "notify": handlers}


def add_prefix(**variables):
    return {f"node_maintenance_{name}": value for name, value in variables.items()}


@pytest.fixture
def log(cluster, ansible):
    return HandlerLog(cluster, ansible.directory)


def test_shipped_playbook_runs_the_handlers_of_included_roles_on_drained_nodes(cluster, ansible, log):
    options = {"prepare_tasks": "prepared", "before_drain_tasks": "hooked", "tasks": "patched"}
    files = {option: log.write_file(f"{option}.yml", log.write_role(name)) for option, name in options.items()}
    files["after_restore_tasks"] = log.write_file("after.yml", log.write_role("restored"))

    run = ansible.run_maintenance(cluster.nodes, {**files, "max_unavailable": 2}, inventory=cluster.write_inventory())

    assert run.rc == 0
    assert sorted(log.read_lines()) == sorted(
        f"{name} {node} {node} {'serving' if name == 'restored' else 'drained'}"
        for node in cluster.nodes
        for name in (*options.values(), "restored")
    )


@pytest.mark.parametrize(
    "play",
    [{"hosts": "localhost"}, pytest.param({"hosts": "node-1:node-2", "serial": 1}, marks=pytest.mark.slow)],
    ids=["localhost", "serial"],
)
def test_handlers_follow_their_node_and_earlier_notifications_wait_for_the_end_of_the_play(cluster, ansible, log, play):
    is_needed = {"ansible.builtin.set_fact": {"node_maintenance_needed": "{{ node_maintenance_node != 'node-2' }}"}}
    variables = add_prefix(
        nodes=cluster.nodes,
        prepare_tasks=log.write_file("prepare.yml", log.write_role("prepared"), is_needed),
        tasks=log.write_file("tasks.yml", build_notifier("patched")),
    )
    handlers = [log.build_play_handler("earlier"), log.build_handler("patched")]

    tasks = [build_notifier("earlier"), ROLE]
    run = ansible.run_tasks(tasks, variables, play={**play, "handlers": handlers}, inventory=cluster.write_inventory())

    first, last = (
        [f"{name} {node} {node} drained" for name in ("patched", "prepared")] for node in ("node-1", "node-3")
    )
    assert run.rc == 0
    if "serial" in play:
        assert log.read_lines() == [*first, "earlier node-1", *last, "earlier node-2"]
    else:
        assert log.read_lines() == [*first, *last, "earlier localhost"]


@pytest.mark.parametrize("force_handlers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_failed_task_or_handler_fails_its_node_and_leaves_no_notification(cluster, ansible, log, force_handlers):
    failing_task = {"ansible.builtin.fail": {}, "when": "node_maintenance_node == 'node-1'"}
    variables = add_prefix(
        nodes=cluster.nodes,
        max_unavailable=3,
        tasks=log.write_file("tasks.yml", build_notifier("first", "second"), failing_task),
        on_failure_tasks=log.write_file("failure.yml", build_notifier("alerted")),
    )
    handlers = [log.build_handler("first", "node-2"), log.build_handler("second"), log.build_play_handler("alerted")]
    rescued_role = {"block": [ROLE], "rescue": [{"ansible.builtin.debug": {"msg": "rescued"}}]}

    play = {"handlers": handlers, "force_handlers": force_handlers}
    run = ansible.run_tasks([rescued_role], variables, play=play, inventory=cluster.write_inventory())

    assert run.statuses == {"node-1": "failed", "node-2": "failed", "node-3": "done"}
    assert "Maintenance of node-2 failed: first" in run.message
    assert run.summary["still_cordoned"] == ["node-1", "node-2"]
    assert log.read_lines() == [
        *(["first node-1 node-1 drained", "second node-1 node-1 drained"] if force_handlers else []),
        "first node-2 node-2 drained",
        "first node-3 node-3 drained",
        "second node-3 node-3 drained",
        "alerted localhost",
    ]
