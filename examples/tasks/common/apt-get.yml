---
# Runs apt-get with apt_get_arguments. It retries for 10 minutes while another process, such as unattended-upgrades,
# holds a lock. DPkg::Lock::Timeout would not cover the lock of the download directory.
- name: Run apt-get
  become: true
  environment:
    DEBIAN_FRONTEND: noninteractive
    LC_ALL: C
  vars:
    apt_get_command: [apt-get, --yes, -oDpkg::Options::=--force-confdef, -oDpkg::Options::=--force-confold]
  ansible.builtin.command:
    argv: "{{ apt_get_command + apt_get_arguments }}"
  register: apt_get_result
  until: apt_get_result is succeeded or apt_get_result.stderr | default('') is not search('Could not get lock')
  retries: 120
  delay: 5
  changed_when: apt_get_result.stdout | default('') is not search('^0 upgraded, 0 newly installed, 0 to remove', multiline=true)
