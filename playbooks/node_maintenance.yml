---
# The role's parts, each in a play with only the hosts that it needs: every task costs a fork for each host of its play.
- name: Begin the node maintenance
  hosts: localhost:all # All, to notice a --limit.
  gather_facts: false
  tasks:
    - name: Begin the run
      ansible.builtin.import_role:
        name: graceful.k8s.node_maintenance
        tasks_from: begin
        rolespec_validate: false # The role checks its variables itself, once and not for each host.
      vars:
        _node_maintenance_is_playbook: true

- name: Prepare the nodes, and maintain them unless a sliding window does
  hosts: "{{ hostvars['localhost']['_node_maintenance_run']['linear_hosts'] | default([]) }}"
  gather_facts: false
  tasks:
    - name: Run the cycle
      ansible.builtin.import_role:
        name: graceful.k8s.node_maintenance
        tasks_from: cycle
        rolespec_validate: false

- name: Maintain the nodes in a sliding window
  hosts: "{{ hostvars['localhost']['_node_maintenance_round']['window_hosts'] | default([]) }}"
  strategy: host_pinned
  gather_facts: false
  tasks:
    - name: Maintain each host's node
      ansible.builtin.import_role:
        name: graceful.k8s.node_maintenance
        tasks_from: window
        rolespec_validate: false

- name: Report the node maintenance
  hosts: localhost
  gather_facts: false
  tasks:
    - name: End the run
      ansible.builtin.import_role:
        name: graceful.k8s.node_maintenance
        tasks_from: report
        rolespec_validate: false

- name: Fail the affected hosts
  hosts: "{{ hostvars['localhost']['node_maintenance_result']['blamed_hosts'] | default([]) }}"
  gather_facts: false
  tasks:
    - name: Fail the play if the maintenance failed
      ansible.builtin.import_role:
        name: graceful.k8s.node_maintenance
        tasks_from: fail
        rolespec_validate: false
