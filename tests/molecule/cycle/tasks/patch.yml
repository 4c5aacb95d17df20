---
- name: Write a marker file that persists across the reboot
  ansible.builtin.copy:
    content: "{{ node_maintenance_node }}"
    dest: /var/log/patched
    mode: "0644"
