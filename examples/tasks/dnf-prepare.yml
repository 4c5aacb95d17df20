---
# prepare_tasks for dnf.yml: downloads packages before the drain, and skips a node that needs no upgrade or reboot.
- name: Install needs-restarting, which detects whether a reboot is required
  become: true
  ansible.builtin.dnf:
    name: dnf-plugins-core
    state: present
    lock_timeout: 600

- name: Choose the excluded packages
  ansible.builtin.import_tasks: common/excluded-packages.yml

- name: List the upgrades
  become: true
  ansible.builtin.dnf: &upgrade
    name: "*"
    state: latest
    update_only: true
    update_cache: true
    exclude: "{{ patch_excluded_packages }}"
    lock_timeout: 600
  check_mode: true
  register: dnf_upgrades

- name: Set whether the node needs maintenance
  ansible.builtin.set_fact:
    node_maintenance_needed: "{{ true if dnf_upgrades is changed else 'if_required' }}"

- name: Download the upgrades
  become: true
  ansible.builtin.dnf:
    <<: *upgrade
    download_only: true
  when: node_maintenance_needed != 'if_required'
