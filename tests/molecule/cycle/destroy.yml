---
- name: Destroy
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the cluster
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - tests.lab.scenario
          - destroy
          - "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/scenario"
        chdir: "{{ playbook_dir }}/../../.."
      changed_when: true
