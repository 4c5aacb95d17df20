---
# Replaces playbooks/reboot.yml of k3s-ansible, with the same inventory. The agents go first.
- name: Reboot the k3s nodes
  hosts: server:agent
  gather_facts: false
  roles:
    - role: graceful.k8s.node_maintenance
      vars:
        node_maintenance_kubeconfig_host: server
        node_maintenance_reboot: always
