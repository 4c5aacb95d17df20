---
- name: Verify
  hosts: nodes
  gather_facts: false
  tasks:
    - name: Stop the requests and read the node state
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - tests.lab.scenario
          - count
          - "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/scenario"
        chdir: "{{ playbook_dir }}/../../.."
      delegate_to: localhost
      run_once: true # noqa: run-once[task]
      changed_when: false
      register: count_result

    - name: Read the marker file of the tasks
      ansible.builtin.slurp:
        src: /var/log/patched
      register: trace

    - name: Check that the node is patched, rebooted and in service, and that no request failed
      vars:
        outcome: "{{ count_result.stdout | from_json }}"
      ansible.builtin.assert:
        that:
          - trace.content | b64decode == inventory_hostname
          - outcome.nodes[inventory_hostname].rebooted
          - not outcome.nodes[inventory_hostname].cordoned
          - outcome.nodes[inventory_hostname].taints == []
          - outcome.requests.sent > 0
          - outcome.requests.failed == 0
        fail_msg: "{{ count_result.stdout }}"
        success_msg: "0 of {{ outcome.requests.sent }} requests failed"
