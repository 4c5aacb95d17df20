---
# Enough for --check, the status, drain_plan_info and controllers_info. It changes nothing and reads no Secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-maintenance
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-maintenance-plan
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [get, list]
  # The report needs `get` to name the field manager of each blocking object.
  - apiGroups: [""]
    resources: [resourcequotas, services]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [list]
  # Optional. Without it, the plan cannot refuse to stop the last backend of a webhook that the drain depends on.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list]
  # Optional. Without it, every device that a pod claims by name counts as local to its node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
  # Optional. Without it, a KubeVirt VM that has no PDB needs allow_downtime even if it would migrate.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-maintenance-plan
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-maintenance-plan
subjects:
  - kind: ServiceAccount
    name: node-maintenance
    namespace: kube-system
---
# Read the lock for the status, check the controller manager and scheduler, and detect a cluster autoscaler.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-maintenance-plan
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-maintenance-plan
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-maintenance-plan
subjects:
  - kind: ServiceAccount
    name: node-maintenance
    namespace: kube-system
---
# The kubelets' heartbeats. Without them, a pod on a node that has just lost power counts as Ready.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-maintenance-plan
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-maintenance-plan
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-maintenance-plan
subjects:
  - kind: ServiceAccount
    name: node-maintenance
    namespace: kube-system
