---
- name: Verify
  hosts: localhost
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
      changed_when: false
      register: count_result

    - name: Check that the node is cordoned and empty, and that no request failed
      vars:
        outcome: "{{ count_result.stdout | from_json }}"
      ansible.builtin.assert:
        that:
          - outcome.nodes['node-1'].cordoned
          - outcome.nodes['node-1'].taints == []
          - outcome.nodes['node-1'].apps == ['log-agent']
          - outcome.requests.sent > 0
          - outcome.requests.failed == 0
        fail_msg: "{{ count_result.stdout }}"
        success_msg: "0 of {{ outcome.requests.sent }} requests failed"
