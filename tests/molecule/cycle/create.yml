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
          - --ssh
        chdir: "{{ playbook_dir }}/../../.."
      register: created
      changed_when: created.stdout is not search("Skipped")

    - name: Print why the scenario is skipped
      ansible.builtin.debug:
        msg: "{{ created.stdout }}"
      when: created.stdout is search("Skipped")
