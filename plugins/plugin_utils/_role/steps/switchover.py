"""The steps around a switchover's task file.

Only Ansible can run that file. So a drain whose plan has leaders returns them before its first change, the role runs
the file for each, and the drain is then planned again.
"""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING

from ....module_utils._cluster import leaders
from ....module_utils._errors import PreconditionError
from ....module_utils._events.event_log import EventType
from ....module_utils._kube import resources as kinds
from ....module_utils._kube.watcher import Query, wait_for_objects
from ....module_utils._objects import Obj, get_name, get_namespace, get_uid, is_cordoned
from ....module_utils._selectors import format_selector
from .. import switchovers
from ..run import COMPLETED_STATUSES

if TYPE_CHECKING:
    from ....module_utils._cluster.leaders import SwitchoverRule
    from ....module_utils._drain.admission import Admission
    from ..step_context import StepContext


class SwitchoversRequired(Exception):
    """Ends a step before its drain. The step's result has `jobs`, one for each leader."""

    def __init__(self, jobs: list[Obj]) -> None:
        super().__init__()
        self.jobs = jobs


def get_file_key(tasks: str) -> str:
    """Return the key in `Run.files` of a rule's task file."""
    return f"switchovers: {tasks}"


def request_switchovers(step: StepContext, plan: Admission) -> None:
    """Raise SwitchoversRequired if `plan` has leaders, unless their task files have run. The engine stops no leader."""
    if step.request["step"] != "drain_after_switchovers" and (
        jobs := [_build_job(step, plan, d.pod, d.switchover) for d in plan.decisions if d.switchover]
    ):
        raise SwitchoversRequired(jobs)


def _build_job(step: StepContext, plan: Admission, pod: Obj, rule: SwitchoverRule) -> Obj:
    run, snapshot, namespace = step.run, plan.live.snapshot, get_namespace(pod)
    cordoned_nodes = [get_name(node) for node in snapshot.list_all("Node") if is_cordoned(node)]
    ranked_pods = switchovers.rank_candidates(
        leaders.list_candidates(snapshot, pod),
        draining_nodes={*plan.nodes, *step.other_nodes},
        pending_nodes={*run.unfinished, *cordoned_nodes},
        finished_nodes=run.list_nodes_with_status(*COMPLETED_STATUSES),
    )
    # A snapshot has no pod IPs.
    leader, *candidates = (
        switchovers.describe_pod(step.client.get(kinds.PODS, get_name(member), namespace))
        for member in (pod, *ranked_pods)
    )
    leadership = leaders.find_leadership(snapshot, pod, [rule])
    slices = step.client.list(kinds.ENDPOINT_SLICES, namespace).items
    exclusive_services = switchovers.list_services_of_endpoint(slices, leader).difference(
        *(switchovers.list_services_of_endpoint(slices, candidate) for candidate in candidates)
    )
    return {
        "node": leader["node"],
        "leader": leader,
        "candidates": candidates,
        "selector": format_selector(rule.selector),
        "path": run.files[get_file_key(rule.tasks)].path,
        "services": [
            get_name(service)
            for service in snapshot.list_in_namespace("Service", namespace)
            if get_name(service) in exclusive_services
            and (not service["spec"].get("selector") or (leadership and service in leadership.services))
        ],
    }


def _format_leader(step: StepContext) -> str:
    return "{namespace}/{name}".format_map(step.job["leader"])


def _build_error(step: StepContext, cause: str) -> PreconditionError:
    return PreconditionError(
        f"The switchover of {_format_leader(step)} failed, so that pod was not stopped "
        f"and {step.job['node']} was not drained: {cause}"
    )


def start_switchover(step: StepContext) -> Obj:
    """Return whether the task file is to run: the run continues, and the pod still is the leader."""
    job, leader = step.job, step.job["leader"]
    if step.run.is_stopped:
        return {}
    step.get_locked_session()
    if leader["uid"] not in map(
        get_uid, step.client.list(kinds.PODS, leader["namespace"], labels=job["selector"]).items
    ):
        return {}
    if not job["candidates"]:
        raise _build_error(step, "no sibling is Ready on a node that stays in service.")
    message = f"{_format_leader(step)} is a leader: starting its switchover"
    step.event_log.emit(EventType.SWITCHOVER_STARTED, message, node=job["node"], pod=leader["name"])
    kubeconfig = step.client.credentials.options["kubeconfig"]
    return {"kubectl": switchovers.build_kubectl_command(kubeconfig, step.client.context_name)}


def verify_switchover(step: StepContext) -> Obj:
    """Wait until the label and the endpoints have moved to a candidate. The task file's success does not prove it."""
    job, seconds = step.job, step.session.options.limits.rollout_timeout
    namespace, step.run.has_changed = job["leader"]["namespace"], True
    queries = [Query(kinds.PODS, namespace, job["selector"]), Query(kinds.ENDPOINT_SLICES, namespace)]
    get_wait_reason = step.event_log.wrap_wait_reason(partial(switchovers.check_switchover, job), job["node"])
    if wait_reason := wait_for_objects(step.client, queries, get_wait_reason, time.monotonic() + seconds):
        raise _build_error(step, f"rollout_timeout={seconds:g}s expired while waiting for {wait_reason}.")
    message = f"{_format_leader(step)} is no longer the leader"
    step.event_log.emit(EventType.SWITCHOVER_DONE, message, node=job["node"], pod=job["leader"]["name"])
    return {"changed": True}


def fail_switchover(step: StepContext) -> Obj:
    raise _build_error(step, step.play.describe_task_failure())
