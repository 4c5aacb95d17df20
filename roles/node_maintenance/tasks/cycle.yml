---
- name: Add a placeholder host for nodes that are not in the inventory
  ansible.builtin.include_tasks: placeholder_host.yml
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  when: _node_maintenance_run.has_node_without_host

# Each task costs one fork per host, so a host's own node uses an import instead of an include.
- name: Prepare the nodes whose hosts are in the play
  ansible.builtin.import_tasks: prepare.yml
  vars:
    _node_maintenance_job: "{{ _node_maintenance_run.own_jobs[inventory_hostname] | default({'host': none}) }}"
  when: inventory_hostname in _node_maintenance_run.own_jobs

- name: Prepare the nodes whose hosts are not in the play
  ansible.builtin.include_tasks: prepare.yml
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  loop: "{{ _node_maintenance_run.other_jobs }}"
  loop_control:
    loop_var: _node_maintenance_job
    label: "{{ _node_maintenance_job.node }}"

- name: Plan the cycle, and run its batches unless it is a sliding window
  ansible.builtin.import_tasks: schedule.yml
