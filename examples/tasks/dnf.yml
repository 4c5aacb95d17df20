---
# tasks for Red Hat, Fedora and derived distributions.
- name: Choose the excluded packages
  ansible.builtin.import_tasks: common/excluded-packages.yml

- name: Upgrade the packages
  become: true
  ansible.builtin.dnf:
    name: "*"
    state: latest
    update_only: true
    exclude: "{{ patch_excluded_packages }}"
    lock_timeout: 600
