---
- name: Converge
  hosts: nodes
  gather_facts: false
  roles:
    - role: graceful.k8s.node_maintenance
      node_maintenance_tasks: patch.yml
      node_maintenance_reboot: always
      node_maintenance_report_dir: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/scenario/reports"
