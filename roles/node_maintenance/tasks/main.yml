---
- name: Record the node selection of each host
  ansible.builtin.set_fact:
    _node_maintenance_selection:
      nodes: "{{ node_maintenance_nodes | default('') }}"
      node: "{{ node_maintenance_node | default('') }}"
      invocation: "{{ role_uuid }}" # The fact remains after the role, which may later run for other hosts only.

# A step records its failure instead of failing, so that the report is written. The last task then fails.
- name: Run the maintenance and always write the report
  block:
    - name: Begin the run
      ansible.builtin.import_tasks: begin.yml

    - name: Run the maintenance cycle
      ansible.builtin.include_tasks: cycle.yml
      when: _node_maintenance_run.state == 'maintained'

    - name: Maintain this host's node in the sliding window
      ansible.builtin.include_tasks: window.yml
      when: _node_maintenance_run.state == 'maintained' and _node_maintenance_round.window_hosts is truthy

  always:
    - name: End the run
      ansible.builtin.import_tasks: report.yml

- name: Fail the play if the maintenance failed
  ansible.builtin.include_tasks: fail.yml
  when: inventory_hostname in node_maintenance_result.blamed_hosts
