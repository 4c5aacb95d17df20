---
# In a file of its own, because host_pinned rejects add_host even if it is skipped.
- name: Add the host node-without-host
  ansible.builtin.add_host:
    name: node-without-host
    ansible_connection: graceful.k8s.no_host
  changed_when: false
