# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  nodes:
    description: Node names, as a list or a string separated by commas or whitespace. Give this or O(selector).
    type: raw
  selector:
    description: A label selector for the Nodes, such as V(pool=workers).
    type: str
"""

    POLICY = r"""
options:
  allow_downtime:
    description:
      - Consent to an outage or a failover, as V(true) for all or as C(namespace/name) patterns such as V(shop/*).
      - A workload that can be moved without an outage is still moved that way.
      - Also allows evicting pods annotated C(karpenter.sh/do-not-disrupt) and pods of Jobs with no retries left.
    type: raw
    default: false
  strategy:
    description:
      - How to start replacement pods. V(auto) uses a rollout restart where that is safe, and otherwise a handoff.
      - V(restart) never uses a handoff. V(handoff) does not modify a Deployment if a handoff can move its pods.
    type: str
    choices: [auto, restart, handoff]
    default: auto
  workload_strategies:
    description:
      - A dict from C(namespace/name) pattern to V(auto), V(restart), V(handoff) or V(evict), or text such as
        V(shop/web=handoff,shop/cache=evict). The longest pattern that matches wins.
      - It overrides the annotation C(graceful-drain/strategy), O(exclude_namespaces) and O(enabled_annotation).
      - V(handoff) is consent to two copies running at once, and V(evict) to an outage.
    type: raw
  enabled_annotation:
    description: If set, only Deployments that carry this annotation as V("true") surge. The others are evicted.
    type: str
  exclude_namespaces:
    description: Namespaces whose pods are evicted with no surge, even if that causes an outage.
    type: list
    elements: str
    default: []
  delete_emptydir_data:
    description:
      - >-
        Consent to losing the data in C(emptyDir) and ephemeral volumes, as V(true) for every workload or as
        C(namespace/name) patterns.
      - Scratch volumes need no consent. The annotation C(graceful-drain/delete-emptydir-data) also gives consent.
    type: raw
    default: false
  abandon_hostpath_data:
    description:
      - >-
        Consent to leaving the data in writable C(hostPath) volumes on the node, as V(true) for every workload or as
        C(namespace/name) patterns.
      - The annotation C(graceful-drain/abandon-hostpath-data) also gives consent.
    type: raw
    default: false
  force:
    description:
      - >-
        Consent to deleting pods that no controller would recreate, as V(true) for every workload or as
        C(namespace/name) patterns.
      - A Service's last pod needs O(allow_downtime) too.
    type: raw
    default: false
  disable_eviction:
    description:
      - >-
        Consent to deleting pods despite PodDisruptionBudgets, as V(true) for every workload or as C(namespace/name)
        patterns.
    type: raw
    default: false
  pod_selector:
    description: A label selector. Only matching pods are drained.
    type: str
  skip_pods:
    description: Label selectors, one for each item or line. Pods that match any selector stay on the node.
    type: raw
    default: []
  wait_for_pods:
    description: Label selectors. Pods that match any selector may run to completion, within the drain's timeout.
    type: raw
    default: []
  keep_capacity:
    description:
      - Keep as many pods Ready as the workload's own rollout would.
      - With V(false), only one Ready pod and the PDB are respected, which is quicker in an emergency.
    type: bool
    default: true
  deregistration_delay:
    description:
      - How long a pod is deregistered from its Services before it is stopped, minus its preStop sleep.
      - The kubelet marks the pod Ready again for a moment every 10 s. The delay keeps running, but its last 5 s
        must be uninterrupted. V(0) disables the delay.
    type: raw
    default: 5s
  load_balancer_delay:
    description:
      - How long a load balancer outside the cluster takes to start or to stop using a node.
      - The wait between restoring a node and excluding the next one. An AWS NLB needs about V(5m).
      - It applies only where a Service has such a load balancer. V(0) disables the delay.
    type: raw
    default: 30s
  settle_time:
    description: How long a new pod gets to start listening if no probe covers its Service's target port.
    type: raw
    default: 10s
  skip_wait_for_delete_timeout:
    description: Stop waiting for a Terminating pod this long after its deletionTimestamp. V(0) disables this.
    type: raw
    default: 0
  wait_for_jobs:
    description: Let the pods of Jobs finish instead of evicting them.
    type: bool
    default: false
  cluster_autoscaler:
    description:
      - Whether an autoscaler adds nodes. If so, an unschedulable replacement pod is waited for until the timeout.
      - If unset, the Cluster Autoscaler and Karpenter are detected from node metadata, Leases and a ConfigMap.
    type: bool
  max_unavailable:
    description:
      - How many nodes may be unavailable at once, as a number or as a percentage of the cluster's nodes.
      - Nodes that are already cordoned or not Ready count as unavailable, and may always be drained.
    type: raw
    default: 1
"""
