---
# Ansible's validation would reject what a survey sends, such as "" for a question left unanswered, and it converts
# nothing. So the types here are loose, and the role itself checks and converts each value before its first write.
argument_specs:
  main:
    short_description: Drain, patch, reboot and restore Kubernetes nodes without an outage
    description:
      - Any value may be given as text, as an AWX survey does. Spaces around it are dropped, and empty means unset.
      - Durations are written like V(90), V(90s), V(5m) or V(1h30m).
      - The outcome is registered as C(node_maintenance_result), and passed to C(set_stats) as C(node_maintenance).
    author: The graceful.k8s maintainers
    options:
      # What to do, and where
      node_maintenance_nodes:
        description:
          - Node names, as a list or a string separated by commas or whitespace. An empty list means no node.
          - If neither this nor O(node_maintenance_selector) is defined, the play's hosts are the nodes.
        type: raw
      node_maintenance_selector:
        description:
          - A label selector for the Nodes, such as V(pool=workers).
          - A cycle starts with the nodes that have nothing to interrupt, and takes the nodes of leaders last.
        type: str
      node_maintenance_node:
        description:
          - As a host's variable, the name of the Node that the host is, where neither its name nor its address says so.
          - Inside a task file, it holds the name of the Node under maintenance.
        type: str
      node_maintenance_state:
        description:
          - V(drained) empties the nodes and leaves them cordoned.
          - V(restored) removes this collection's cordon and taints, and rolls back an interrupted run.
          - V(maintained) drains, patches, reboots and restores the nodes in batches.
          - V(status) prints the maintenance status and changes nothing.
          - Unset, it is V(maintained) if a task file for the nodes or a reboot is given, and otherwise V(drained).
        type: str
      node_maintenance_tasks:
        description:
          - A file of tasks to run on each drained node's inventory host. They may delegate.
          - >-
            The handlers that they notify run right after them on the same host, while the node is still drained. So do
            those that O(node_maintenance_prepare_tasks) and O(node_maintenance_before_drain_tasks) notified.
          - >-
            Task files are searched for beside the playbook, in its C(tasks) directory, in the working directory, and
            in the collection. If there is no such file, the value is the name or directory of a role.
        type: str
      node_maintenance_prepare_tasks:
        description:
          - A file of tasks to run on all the nodes' hosts in parallel, before any drain.
          - A rerun runs it again on the nodes that it resumes, so that their other task files have its facts.
          - >-
            It may set the fact C(node_maintenance_needed). With V(false) the node is left alone, and with
            V(if_required) it is left alone unless its host asks for a reboot.
        type: str
      node_maintenance_before_drain_tasks:
        description: A file of tasks to run for each node just before its drain. If they fail, it stays in service.
        type: str
      node_maintenance_after_restore_tasks:
        description: A file of tasks to run for each node once it is back in service, followed by their handlers.
        type: str
      node_maintenance_switchovers:
        description:
          - A list of rules that move the role of a leader, such as a database's primary, before its node is drained.
          - The drain begins only when the label and the Service's endpoint have moved, within O(node_maintenance_rollout_timeout).
        type: raw
        default: []
        options:
          selector:
            description: A label selector that matches a pod only while it is the leader.
            type: str
            required: true
          tasks:
            description:
              - A file of tasks to run on this machine for each such pod.
              - They get C(node_maintenance_leader), C(node_maintenance_candidates) and C(node_maintenance_kubectl).
            type: path
            required: true
          namespace:
            description: The namespace of the pods. By default the rule applies to all.
            type: str
      node_maintenance_on_failure_tasks:
        description:
          - A file of tasks to run once, on this machine, if the run fails or is refused.
          - They get the cause as C(node_maintenance_failure), and the stage of each node as C(node_maintenance_stages).
        type: str
      node_maintenance_reboot:
        description:
          - V(never), V(always), V(if_required) (as Debian, Ubuntu, Red Hat and SUSE tell it), or V(by_tasks).
          - With V(by_tasks) the task file reboots the node, and the role waits for its new boot ID.
        type: raw
        default: never
      node_maintenance_reboot_required_command:
        description: For V(if_required), a shell command that exits with 0 if a reboot is required and with 1 if not.
        type: str
      node_maintenance_order:
        description: V(workers_first), or V(control_plane_first) as a version upgrade requires.
        type: raw
        default: workers_first
      node_maintenance_topology_key:
        description: The Node label that names the failure domain. Only nodes of one domain are out of service together.
        type: raw
        default: topology.kubernetes.io/zone
      node_maintenance_canary_count:
        description:
          - The number of nodes that are completed, and then observed for soak_time, before any other starts.
          - It defaults to 1 if soak_time is set, and otherwise to 0.
        type: raw
      node_maintenance_soak_time:
        description: How long the canaries must stay healthy and the gates open, such as V(10m).
        type: raw
      node_maintenance_gates:
        description:
          - A list of conditions that must hold before the first node and after each one.
          - Each has either C(kind) and C(condition), or C(prometheus) and C(query).
        type: raw
        default: []
        options:
          kind:
            description: The kind of the objects to look at.
            type: str
          api_version:
            description: Their group and version, where the kind alone is ambiguous.
            type: str
          namespace:
            description: Their namespace.
            type: str
          name:
            description: The name of one object.
            type: str
          label_selectors:
            description: Label selectors that the objects must all match.
            type: list
            elements: str
            default: []
          condition:
            description: A JMESPath expression that must be true of each, such as V(status.ceph.health == 'HEALTH_OK').
            type: str
          prometheus:
            description: The URL of a Prometheus server.
            type: str
          query:
            description: A PromQL query. The gate passes if it returns no series, no warnings and no C(isPartial).
            type: str
          bearer_token:
            description: A token for that server.
            type: str
          headers:
            description: HTTP headers for that server, such as Mimir's C(X-Scope-OrgID). Their values are secrets.
            type: dict
          ca_cert:
            description: The CA certificate file that verifies that server's certificate.
            type: path
          timeout:
            description: How long to wait for it.
            type: raw
            default: 10m
      node_maintenance_max_unavailable:
        description:
          - How many nodes may be unavailable at once, as a number or as a percentage of the cluster's nodes.
          - Nodes that are already cordoned or not Ready count. A node that is already unavailable is always allowed.
        type: raw
        default: 1
      node_maintenance_on_blocked:
        description: >-
          With V(fail), a plan that refuses any node stops the run. With V(skip), the other nodes go on and the run
          then fails.
        type: raw
        default: fail
      node_maintenance_max_duration:
        description: No new node is started after this long. Unset, there is no limit.
        type: raw
      node_maintenance_on_max_duration:
        description: When O(node_maintenance_max_duration) expires, V(fail) the run, or V(pause) it and exit with 0.
        type: raw
        default: fail
      node_maintenance_resume_within:
        description: The maximum age of an unfinished cycle that a run resumes. V(0) starts over.
        type: raw
        default: 12h
      node_maintenance_maintenance_id:
        description:
          - >-
            Names the job, such as V(CHG-1234). An unfinished cycle is continued only by a run with the same value and
            the same O(node_maintenance_reboot). It is stored on the Nodes. C(node_maintenance_id) is an alias.
          - >-
            Unset, a job is identified by the paths of O(node_maintenance_tasks) and O(node_maintenance_prepare_tasks),
            and a digest of the extra variables other than those of this role, of AWX and of the connection. Variables
            of the play and the inventory do not count.
        type: raw

      # Consent
      node_maintenance_allow_downtime:
        description:
          - Consent to an outage or a failover, as V(true) for all or as C(namespace/name) patterns such as V(shop/*).
          - A workload that can be moved without an outage is still moved that way.
          - Also allows evicting pods annotated C(karpenter.sh/do-not-disrupt) and pods of Jobs with no retries left.
        type: raw
        default: false
      node_maintenance_delete_emptydir_data:
        description:
          - >-
            Consent to losing the data in C(emptyDir) and ephemeral volumes, as V(true) for every workload or as
            C(namespace/name) patterns.
          - Scratch volumes need no consent. The annotation C(graceful-drain/delete-emptydir-data) also gives consent.
        type: raw
        default: false
      node_maintenance_abandon_hostpath_data:
        description:
          - >-
            Consent to leaving the data in writable C(hostPath) volumes on the node, as V(true) for every workload or as
            C(namespace/name) patterns.
          - The annotation C(graceful-drain/abandon-hostpath-data) also gives consent.
        type: raw
        default: false
      node_maintenance_force:
        description:
          - >-
            Consent to deleting pods that no controller would recreate, as V(true) for every workload or as
            C(namespace/name) patterns.
          - A Service's last pod needs O(node_maintenance_allow_downtime) too.
        type: raw
        default: false
      node_maintenance_disable_eviction:
        description:
          - >-
            Consent to deleting pods in violation of their PodDisruptionBudgets, as V(true) for every workload or as
            C(namespace/name) patterns.
        type: raw
        default: false

      # How pods move
      node_maintenance_strategy:
        description:
          - How to start replacement pods. V(auto) uses a rollout restart where that is safe, and otherwise a handoff.
          - V(restart) never uses a handoff. V(handoff) does not modify a Deployment if a handoff can move its pods.
        type: raw
        default: auto
      node_maintenance_workload_strategies:
        description:
          - >-
            A dict from C(namespace/name) pattern to V(auto), V(restart), V(handoff) or V(evict), or text such as
            V(shop/web=handoff,shop/cache=evict). The longest pattern that matches wins.
          - >-
            It overrides the annotation C(graceful-drain/strategy), O(node_maintenance_exclude_namespaces) and
            O(node_maintenance_enabled_annotation).
          - V(handoff) is consent to two copies running at once, and V(evict) to an outage.
        type: raw
      node_maintenance_enabled_annotation:
        description: If set, only Deployments that carry this annotation as V("true") surge. The others are evicted.
        type: str
      node_maintenance_exclude_namespaces:
        description: Namespaces whose pods are evicted with no surge, even if that causes an outage.
        type: raw
        default: []
      node_maintenance_pod_selector:
        description: A label selector. Only matching pods are drained.
        type: str
      node_maintenance_skip_pods:
        description: Label selectors, one for each item or line. Pods that match any selector stay on the node.
        type: raw
        default: []
      node_maintenance_wait_for_pods:
        description:
          - >-
            Label selectors. Pods that match any selector may run to completion, within
            O(node_maintenance_drain_timeout).
        type: raw
        default: []
      node_maintenance_keep_capacity:
        description:
          - Keep as many pods Ready as the workload's own rollout would.
          - With V(false), only one Ready pod and the PDB are respected, which is quicker in an emergency.
        type: raw
        default: true
      node_maintenance_deregistration_delay:
        description:
          - How long a pod is deregistered from its Services before it is stopped, minus its preStop sleep.
          - The kubelet marks the pod Ready again for a moment every 10 s. The delay keeps running, but its last 5 s
            must be uninterrupted. V(0) disables the delay.
        type: raw
        default: 5s
      node_maintenance_load_balancer_delay:
        description:
          - How long a load balancer outside the cluster takes to start or to stop using a node.
          - The wait between restoring a node and excluding the next one. An AWS NLB needs about V(5m).
          - It applies only where a Service has such a load balancer. V(0) disables the delay.
        type: raw
        default: 30s
      node_maintenance_settle_time:
        description: How long a new pod gets to start listening if no probe covers its Service's target port.
        type: raw
        default: 10s
      node_maintenance_wait_for_jobs:
        description: Let the pods of Jobs finish instead of evicting them.
        type: raw
        default: false
      node_maintenance_cluster_autoscaler:
        description:
          - Whether an autoscaler adds nodes. If so, an unschedulable replacement pod is waited for until the timeout.
          - If unset, the Cluster Autoscaler and Karpenter are detected from node metadata, Leases and a ConfigMap.
        type: raw
      node_maintenance_max_concurrent_surges:
        description: The maximum number of workloads that wait for replacement pods at the same time.
        type: raw
        default: 20
      node_maintenance_surge_ahead:
        description:
          - Bring up the replacements for the next node while the current one is being worked on.
          - That is not done with O(node_maintenance_before_drain_tasks), so that no pod moves before its node's hook.
          - V(false) also turns off the C(PreferNoSchedule) taints that make replacements prefer finished nodes.
        type: raw
        default: true
      node_maintenance_rebalance:
        description:
          - After the last node of a cycle, spread the Deployments that it has concentrated on fewer nodes again.
          - Each pod serves until its replacement is available. Singletons and stateful pods stay where they are.
        type: raw
        default: true

      # Time
      node_maintenance_rollout_timeout:
        description: How long each workload's replacement may take to become available.
        type: raw
        default: 5m
      node_maintenance_on_timeout:
        description:
          - What to do when a replacement is not available within the timeout, or cannot start.
          - V(abort) cancels unfinished surges with the old pods still serving, rolls back the node and fails.
          - V(proceed) evicts those workloads anyway, within their PDBs, and reports each as a disruption.
        type: raw
        default: abort
      node_maintenance_drain_timeout:
        description: How long pods may take to be evicted and terminate, excluding the wait for replacement pods.
        type: raw
        default: 10m
      node_maintenance_grace_period:
        description:
          - The termination grace period of evicted pods. If unset or V(-1), each pod's own setting applies.
          - The old pod of a rollout restart may be deleted by its ReplicaSet first, and then gets its own.
        type: raw
      node_maintenance_skip_wait_for_delete_timeout:
        description: Stop waiting for a pod this long after its deletion was due, as on a dead node. V(0) disables it.
        type: raw
        default: 0
      node_maintenance_detach_timeout:
        description: How long the volumes of the pods that left may take to detach from the node.
        type: raw
        default: 5m
      node_maintenance_reboot_timeout:
        description: How long a node, its DaemonSet pods and its static pods may take to become Ready again.
        type: raw
        default: 15m
      node_maintenance_recovery_timeout:
        description: How long the displaced workloads may take to be Ready, and other nodes to free the budget.
        type: raw
        default: 10m

      # Records
      node_maintenance_report_dir:
        description: The directory in which each run creates its report directory.
        type: raw
        default: maintenance-reports
      node_maintenance_log_file:
        description: A file to which every event is appended as a line of JSON.
        type: str
      node_maintenance_notify:
        description: Apprise URLs to notify of the start, each node and the end. This needs the Python library apprise.
        type: raw
        default: []
      node_maintenance_reason:
        description: The reason for the maintenance, such as a change ticket. It is written into the Nodes' Events.
        type: str
      node_maintenance_lock_namespace:
        description: The namespace of the Lease C(graceful-node-maintenance), which prevents concurrent runs.
        type: raw
        default: kube-system

      # Connection
      node_maintenance_kubeconfig:
        description:
          - A kubeconfig as a path, as several paths (a list, or joined by C(:)), or as a dict.
          - >-
            Defaults to E(K8S_AUTH_KUBECONFIG), then E(KUBECONFIG), then C(~/.kube/config), then the pod's
            ServiceAccount.
        type: raw
      node_maintenance_kubeconfig_host:
        description:
          - >-
            An inventory host, group or host pattern, or a list of them. The role reads the kubeconfig there, with
            C(become), and reaches the API server through that host's SSH. If the host or its API server goes down,
            the role fails over to another of the hosts, or waits.
          - >-
            O(node_maintenance_kubeconfig) is then one path on that host. It defaults to the path of kubeadm, k3s, RKE2
            or MicroK8s.
        type: raw
      node_maintenance_context:
        description: The kubeconfig context to use. Defaults to E(K8S_AUTH_CONTEXT), then the current context.
        type: str
      node_maintenance_host:
        description:
          - The API server's URL. Defaults to E(K8S_AUTH_HOST).
          - >-
            Without O(node_maintenance_kubeconfig) or O(node_maintenance_context), no kubeconfig is read, so give the
            credentials too.
        type: str
      node_maintenance_api_key:
        description: A bearer token. Defaults to E(K8S_AUTH_API_KEY).
        type: raw
      node_maintenance_username:
        description: The user for basic authentication. Defaults to E(K8S_AUTH_USERNAME).
        type: str
      node_maintenance_password:
        description: The password for basic authentication. Defaults to E(K8S_AUTH_PASSWORD).
        type: raw
      node_maintenance_validate_certs:
        description:
          - Whether to verify the server's certificate.
          - Defaults to E(K8S_AUTH_VERIFY_SSL), then the kubeconfig, then V(true).
          - Also spelled C(node_maintenance_verify_ssl).
        type: raw
      node_maintenance_ca_cert:
        description:
          - The CA certificate file that verifies the server's certificate. Defaults to E(K8S_AUTH_SSL_CA_CERT).
          - Also spelled C(node_maintenance_ssl_ca_cert).
        type: str
      node_maintenance_client_cert:
        description:
          - The file of a client certificate. Defaults to E(K8S_AUTH_CERT_FILE).
          - Also spelled C(node_maintenance_cert_file).
        type: str
      node_maintenance_client_key:
        description:
          - The file of the client certificate's key. Defaults to E(K8S_AUTH_KEY_FILE).
          - Also spelled C(node_maintenance_key_file).
        type: str
      node_maintenance_proxy:
        description: The URL of an HTTP proxy. Defaults to E(K8S_AUTH_PROXY), then the kubeconfig, then E(HTTPS_PROXY).
        type: raw
      node_maintenance_no_proxy:
        description:
          - Hosts, domains and networks to reach directly, joined by commas.
          - Defaults to E(K8S_AUTH_NO_PROXY), then E(NO_PROXY).
        type: str
      node_maintenance_proxy_headers:
        description: >-
          Headers for the proxy. Each defaults to E(K8S_AUTH_PROXY_HEADERS_) followed by its name in capitals.
        type: raw
        options:
          proxy_basic_auth:
            description: C(user:password) for the C(Proxy-Authorization) header.
            type: str
          basic_auth:
            description: C(user:password) for the C(Authorization) header.
            type: str
          user_agent:
            description: The C(User-Agent) header.
            type: str
      node_maintenance_persist_config:
        description:
          - Whether to save refreshed OIDC tokens to the kubeconfig.
          - Defaults to E(K8S_AUTH_PERSIST_CONFIG), then V(false).
        type: raw
      node_maintenance_impersonate_user:
        description: The user to act as. Defaults to E(K8S_AUTH_IMPERSONATE_USER), then the kubeconfig.
        type: str
      node_maintenance_impersonate_groups:
        description: The groups to act as. Defaults to E(K8S_AUTH_IMPERSONATE_GROUPS), then the kubeconfig.
        type: raw
