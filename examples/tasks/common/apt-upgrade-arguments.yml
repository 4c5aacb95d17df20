---
# Sets apt_upgrade_arguments. It names each excluded package with its installed version, which keeps the package
# back for that command only. A hold or a pin would stay on the node after an interrupted run.
- name: Choose the excluded packages
  ansible.builtin.import_tasks: excluded-packages.yml

- name: Read the versions of the excluded packages
  ansible.builtin.command:
    argv: "{{ ['dpkg-query', '--show', '--showformat', apt_query_format] + patch_excluded_packages }}"
    expand_argument_vars: false
  vars:
    apt_query_format: ${db:Status-Status} ${binary:Package}=${Version}\n
  register: apt_excluded
  when: patch_excluded_packages | length > 0 # With no pattern, dpkg-query lists every package.
  changed_when: false
  failed_when: apt_excluded.rc not in [0, 1] # 1 means that a pattern has no match.

- name: Set the arguments of the upgrade
  ansible.builtin.set_fact:
    # Without --only-upgrade, apt marks the named packages as manually installed.
    apt_upgrade_arguments: >-
      {{ ['upgrade', '--with-new-pkgs', '--only-upgrade', '--no-remove']
         + apt_excluded.stdout_lines | default([]) | reject('match', 'not-installed|config-files')
           | map('split') | map('last') | list }}
