---
# Import this in the pre_tasks of each play of upgrade_cluster.yml that has the role upgrade/pre_upgrade.
# kubespray skips its own drain, because the node is then cordoned already.
- name: Drain the nodes of this serial group
  ansible.builtin.include_role:
    name: graceful.k8s.node_maintenance
  vars:
    node_maintenance_state: drained
    node_maintenance_nodes: "{{ kube_override_hostname }}"
    node_maintenance_kubeconfig_host: kube_control_plane
    node_maintenance_kubeconfig: "{{ kube_config_dir }}/admin.conf"
    node_maintenance_max_unavailable: "{{ ansible_play_batch | length }}"
