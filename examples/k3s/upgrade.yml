---
# Replaces playbooks/upgrade.yml of k3s-ansible. Run it in that project's directory, with the same inventory.
# If k3s-ansible is installed as a collection, the role's name is k3s.orchestration.k3s_upgrade.
- name: Upgrade k3s
  hosts: server:agent
  become: true
  roles:
    - role: graceful.k8s.node_maintenance
      vars:
        node_maintenance_kubeconfig_host: server
        node_maintenance_order: control_plane_first
        node_maintenance_tasks: k3s_upgrade
        node_maintenance_id: "k3s {{ k3s_version }}" # So that an upgrade to another version is never resumed.
