---
# tasks for Debian and Ubuntu nodes. It leaves held packages and those of common/excluded-packages.yml unchanged.
- name: Refresh the package lists
  become: true
  ansible.builtin.apt:
    update_cache: true
    cache_valid_time: 21600 # Reuses the package lists that apt-prepare.yml fetched.
    lock_timeout: 600
  changed_when: false

# Before the upgrade, so that /boot has space for the new kernel. apt never lists the running or the newest kernel.
- name: List the unused packages
  become: true
  ansible.builtin.command: apt-get --simulate autoremove # noqa: command-instead-of-module
  register: apt_unused
  changed_when: false

- name: Remove the unused kernels
  ansible.builtin.import_tasks: common/apt-get.yml
  vars:
    apt_unused_kernels: >-
      {{ apt_unused.stdout | regex_findall('^(?:Remv|Purg) (linux-[^ ]*[0-9][.][0-9][^ ]*)', multiline=true) }}
    apt_get_arguments: "{{ ['purge'] + apt_unused_kernels }}"
  when: apt_unused_kernels | length > 0

- name: Build the upgrade command
  ansible.builtin.import_tasks: common/apt-upgrade-arguments.yml

- name: Upgrade the packages
  ansible.builtin.import_tasks: common/apt-get.yml
  vars:
    apt_get_arguments: "{{ apt_upgrade_arguments }}"
