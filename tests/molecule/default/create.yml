---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start a cluster with apps, and send them requests
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - tests.lab.scenario
          - create
          - "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/scenario"
        chdir: "{{ playbook_dir }}/../../.."
      changed_when: true
