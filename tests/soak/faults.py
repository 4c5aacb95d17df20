"""The faults that a drain must survive, and the phases at which they are injected."""

import threading
from dataclasses import dataclass, field

from tests.lab import Cluster, FaultProxy
from tests.lab.faults import WRITE

NODE = "node-1"
TARGET_APP = "web"
OUTAGE_SECONDS = 15
# The request after which the fault is injected, and the number of matching requests to skip first.
PHASES = {
    "plan": ("GET .*/pods.*nodeName", 0),
    "taint": ("PATCH /api/v1/nodes/", 0),
    "surge": (f"PATCH .*/(deployments|pods)/{TARGET_APP}", 0),
    "cordon": ("PATCH /api/v1/nodes/", 1),
    "deregister": ("PATCH .*/pods/pair.*/status", 0),
    "evict": ("POST .*/eviction", 0),
}


@dataclass
class FaultContext:
    """State of one trial. `preserved_checks` verify that changes by other field managers were not overwritten."""

    cluster: Cluster
    namespace: str
    proxy: FaultProxy
    preserved_checks: dict = field(default_factory=dict)
    timers: list = field(default_factory=list)

    def schedule_action(self, seconds, action):
        self.timers.append(threading.Timer(seconds, action))
        self.timers[-1].start()

    def get_deployment(self):
        return self.cluster.find("deployment", TARGET_APP, self.namespace)

    def patch_deployment(self, spec):
        self.cluster.patch("deployment", TARGET_APP, {"spec": spec}, self.namespace, manager="someone")


def restart_api(fault_context):
    fault_context.schedule_action(0, lambda: fault_context.cluster.restart("apiserver"))


def freeze_api(fault_context):
    fault_context.cluster.pause("apiserver")
    fault_context.schedule_action(OUTAGE_SECONDS, lambda: fault_context.cluster.resume("apiserver"))


def reject_connections(fault_context):
    fault_context.proxy.reject_connections()


def block_watches(fault_context):
    fault_context.schedule_action(0.3, fault_context.proxy.block_watches)


def expire_watches(fault_context):
    fault_context.schedule_action(0.3, fault_context.proxy.expire_watches)


def drop_responses(fault_context):
    fault_context.proxy.drop_response(WRITE, times=4)


def inject_429s(fault_context):
    fault_context.proxy.fail("", 429, retry_after=1, times=20)


def inject_5xx(fault_context):
    fault_context.proxy.fail("", 503, times=10)
    fault_context.proxy.fail("", 500, times=10)


def pause_controller_manager(fault_context):
    fault_context.cluster.pause("controller-manager")


def power_off_target_node(fault_context):
    fault_context.cluster.power_off(NODE, mark_unready=True)


def power_off_other_node(fault_context):
    def power_off():
        nodes = {
            pod["spec"].get("nodeName") for pod in fault_context.cluster.list_pods(fault_context.namespace, TARGET_APP)
        } - {NODE, None}
        fault_context.cluster.power_off(min(nodes, default="node-2"), mark_unready=True)

    fault_context.schedule_action(0.5, power_off)


def deploy_new_release(fault_context):
    fault_context.patch_deployment({"template": {"metadata": {"labels": {"release": "two"}}}})
    fault_context.preserved_checks["the new release"] = lambda: (
        "release" in fault_context.get_deployment()["spec"]["template"]["metadata"]["labels"]
    )


def scale_up(fault_context):
    fault_context.patch_deployment({"replicas": 3})
    fault_context.preserved_checks["the new scale"] = lambda: fault_context.get_deployment()["spec"]["replicas"] == 3


def scale_to_zero(fault_context):
    fault_context.patch_deployment({"replicas": 0})
    fault_context.preserved_checks["the new scale"] = lambda: fault_context.get_deployment()["spec"]["replicas"] == 0


def delete_deployment(fault_context):
    fault_context.cluster.delete("deployment", TARGET_APP, fault_context.namespace)
    fault_context.preserved_checks["the deletion"] = lambda: fault_context.get_deployment() is None


def replace_taints(fault_context):
    foreign_taint = {"key": "lab.invalid/foreign", "effect": "PreferNoSchedule"}
    fault_context.cluster.patch("node", NODE, {"spec": {"taints": [foreign_taint]}}, manager="someone")
    fault_context.preserved_checks["the foreign taint"] = lambda: (
        foreign_taint["key"] in fault_context.cluster.list_taint_keys(NODE)
    )


# Nothing here stops a pod or the cluster's routing, so no request may fail.
HARMLESS = [
    reject_connections,
    block_watches,
    expire_watches,
    drop_responses,
    inject_429s,
    inject_5xx,
    replace_taints,
]
# These can fail requests regardless of the drain: to the target app, or to any app while endpoints cannot change.
DISRUPT_TARGET_APP = [deploy_new_release, scale_up, scale_to_zero, delete_deployment]
DISRUPT_ANY_APP = [restart_api, freeze_api, pause_controller_manager, power_off_target_node, power_off_other_node]
FAULTS = {fault.__name__: fault for fault in (*HARMLESS, *DISRUPT_TARGET_APP, *DISRUPT_ANY_APP)}
