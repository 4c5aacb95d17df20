"""Runs one drain with one injected fault under traffic, and checks the invariants."""

from dataclasses import dataclass

from tests.lab import App, FaultProxy, wait_until
from tests.lab.api import UNAVAILABLE

from . import faults, invariants
from .faults import NODE, TARGET_APP

STRATEGIES = {"restart": None, "handoff": {"maxSurge": 1, "maxUnavailable": 1}}


@dataclass(frozen=True)
class TrialResult:
    status: str  # "drained", "rolled back", "refused" or "rolled back by command"
    problems: list
    failed_requests: int
    was_injected: bool
    run: object


def build_target_app(method, **options):
    return App(TARGET_APP, on=NODE, strategy=STRATEGIES[method], **{"startup": 2, **options})


def run_trial(cluster, namespace, ansible, apps, fault, phase, timeout=40):
    cluster.deploy(namespace, *apps)
    with FaultProxy(cluster) as proxy, cluster.send_traffic(namespace) as traffic:
        fault_context = faults.FaultContext(cluster, namespace, proxy)
        rule = None
        if phase == "start":
            fault(fault_context)
        else:
            pattern, skip = faults.PHASES[phase]
            rule = proxy.call_after(pattern, lambda: fault(fault_context), skip=skip)
        timeouts = {"rollout_timeout": timeout, "drain_timeout": timeout}
        # Allow for both timeouts, the rollback and the report.
        run = ansible.run_maintenance(NODE, timeouts, kubeconfig=proxy.kubeconfig, timeout=2 * timeout + 90)
        for timer in fault_context.timers:
            timer.join()
        wait_until(lambda: cluster.get_node(NODE), 60, "the API server", ignore=UNAVAILABLE)
        status, problems = _check_invariants(cluster, ansible, run)
        problems += [
            f"overwrote {change}"
            for change, is_satisfied in fault_context.preserved_checks.items()
            if not is_satisfied()
        ]
    unaffected_apps = [name for name in traffic.services if fault not in faults.DISRUPT_ANY_APP]
    unaffected_apps = [name for name in unaffected_apps if name != TARGET_APP or fault not in faults.DISRUPT_TARGET_APP]
    problems += [f"{name}: {traffic[name]}" for name in unaffected_apps if traffic[name].failed]
    return TrialResult(status, problems, traffic.failed, rule is None or rule.hits > 0, run)


def _check_invariants(cluster, ansible, run):
    if run.rc == 0:
        status, is_satisfied = "drained", invariants.is_node_drained(cluster, NODE)
    elif "The rollback could not be finished" in run.message:
        names_restore_command = "node_maintenance_state=restored" in run.message
        restored = ansible.run_maintenance(NODE, {"state": "restored"}).rc == 0
        status, is_satisfied = (
            "rolled back by command",
            names_restore_command and restored and invariants.is_node_unchanged(cluster, NODE),
        )
    else:
        status, is_satisfied = (
            "rolled back" if run.statuses.get(NODE) == "undone" else "refused",
            invariants.is_node_unchanged(cluster, NODE),
        )
    problems = (
        []
        if is_satisfied
        else [
            (
                f"not {status}: {invariants.list_incomplete_changes(cluster)} "
                f"{invariants.list_workload_pods(cluster, NODE)}"
            )
        ]
    )
    if "Unexpected" in run.output or "Traceback" in run.output:
        problems.append("a crash")
    pods = [pod["metadata"] for pod in cluster.list_pods()]
    orphans = [pod["name"] for pod in pods if "ownerReferences" not in pod and "deletionTimestamp" not in pod]
    if orphans and not _are_adopted(cluster, orphans):
        problems.append(f"orphans: {orphans}")
    return status, problems


def _are_adopted(cluster, names):
    """Return whether each pod in `names` has its hash label, so that its ReplicaSet will adopt it."""
    return all(
        "pod-template-hash" in pod["metadata"]["labels"]
        for pod in cluster.list_pods()
        if pod["metadata"]["name"] in names
    )
