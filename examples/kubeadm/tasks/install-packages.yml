---
# Installs kubeadm_packages. Both tasks retry for 10 minutes while another process holds a package lock.
- name: Install the packages at kubernetes_version
  ansible.builtin.apt:
    name: "{{ kubeadm_packages | product(['=' ~ kubernetes_version ~ '-*']) | map('join') | list }}"
    update_cache: true
    allow_change_held_packages: true
  register: kubeadm_install
  until: kubeadm_install is succeeded or kubeadm_install.msg | default('') is not search('(get|to) lock')
  retries: 120
  delay: 5

- name: Hold the packages at that version
  ansible.builtin.dpkg_selections:
    name: "{{ item }}"
    selection: hold
  loop: "{{ kubeadm_packages }}"
  register: kubeadm_hold
  until: kubeadm_hold is succeeded or kubeadm_hold.msg | default('') is not search('locked')
  retries: 120
  delay: 5
