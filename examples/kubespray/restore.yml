---
# Import this in the post_tasks of the plays that import drain.yml. kubespray uncordons only the nodes that it cordoned.
- name: Restore the nodes of this serial group
  ansible.builtin.include_role:
    name: graceful.k8s.node_maintenance
  vars:
    node_maintenance_state: restored
    node_maintenance_nodes: "{{ kube_override_hostname }}"
    node_maintenance_kubeconfig_host: kube_control_plane
    node_maintenance_kubeconfig: "{{ kube_config_dir }}/admin.conf"
