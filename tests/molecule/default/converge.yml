---
- name: Converge
  hosts: localhost
  gather_facts: false
  roles:
    - role: graceful.k8s.node_maintenance
      node_maintenance_nodes: node-1
