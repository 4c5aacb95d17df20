---
# A collection playbook's name cannot contain a hyphen, so the plays are in node_maintenance.yml.
- name: Maintain Kubernetes nodes
  ansible.builtin.import_playbook: node_maintenance.yml
