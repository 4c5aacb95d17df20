---
# The permissions to drain, restore and run a maintenance cycle, in addition to plan.yml.
# For disable_eviction, add `delete` on pods. A handoff needs that too where the admission plugin
# OwnerReferencesPermissionEnforcement is on, as on OpenShift.
# For a gate, add `list` and `watch` on its kind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-maintenance-drain
rules:
  # Taint and cordon nodes, and relabel pods for a handoff.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [watch, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Deregister a pod from its Services before it is stopped.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Optional: publish the conditions DrainInProgress, Drained and MaintenanceInProgress.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Restart a rollout, and scale the old ReplicaSet down when its pod is evicted.
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets]
    verbs: [watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [watch]
  # Read the warnings that explain why a pod is not Ready, and record the drain's Events.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
  # Check that a replacement pod is a ready endpoint.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Check that volumes have detached before a reboot.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-maintenance-drain
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-maintenance-drain
subjects:
  - kind: ServiceAccount
    name: node-maintenance
    namespace: kube-system
---
# The lock. Move this Role and its binding if you set lock_namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-maintenance-lock
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [graceful-node-maintenance]
    verbs: [get, patch, delete]
  # Kubernetes cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-maintenance-lock
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-maintenance-lock
subjects:
  - kind: ServiceAccount
    name: node-maintenance
    namespace: kube-system
