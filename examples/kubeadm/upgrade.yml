---
# Upgrades a kubeadm cluster on Debian or Ubuntu by up to one minor version. Point apt at its packages first.
#
#   ansible-playbook -i inventory.yml examples/kubeadm/upgrade.yml -e kubernetes_version=1.34.3
#
# kubeadm_upgrade_arguments is added to `kubeadm upgrade apply` and `node`, and kubeadm_plan_arguments to `plan`.
# kubeadm does not remember patches, so a cluster that has some needs --patches=DIRECTORY at each upgrade.
- name: Upgrade Kubernetes
  hosts: all
  gather_facts: false
  roles:
    - role: graceful.k8s.node_maintenance
      vars:
        node_maintenance_order: control_plane_first
        node_maintenance_prepare_tasks: check-version.yml
        node_maintenance_tasks: upgrade-node.yml
        node_maintenance_reason: "the upgrade to {{ kubernetes_version }}"
