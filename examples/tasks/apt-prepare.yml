---
# prepare_tasks for apt.yml: downloads packages before the drain, and skips a node that needs no upgrade or reboot.
- name: Refresh the package lists
  become: true
  ansible.builtin.apt:
    update_cache: true
    lock_timeout: 600
  changed_when: false

- name: Build the upgrade command
  ansible.builtin.import_tasks: common/apt-upgrade-arguments.yml

- name: Download the upgrades
  ansible.builtin.import_tasks: common/apt-get.yml
  vars:
    apt_get_arguments: "{{ apt_upgrade_arguments + ['--download-only'] }}"

- name: Set whether the node needs maintenance
  ansible.builtin.set_fact:
    node_maintenance_needed: "{{ true if apt_get_result is changed else 'if_required' }}"
