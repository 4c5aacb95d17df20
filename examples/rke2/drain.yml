---
# For the role lablabs.rke2: set rke2_rolling_restart_pre_tasks_file to the absolute path of this file.
- name: Drain the node
  ansible.builtin.include_role:
    name: graceful.k8s.node_maintenance
  vars:
    node_maintenance_state: drained
    node_maintenance_nodes: "{{ rke2_node_name }}"
    node_maintenance_kubeconfig_host: "{{ rke2_servers_group_name }}"
