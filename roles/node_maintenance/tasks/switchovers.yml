---
# One host runs this file for the whole batch.
- name: Switch over each leader
  ansible.builtin.include_tasks: switchover.yml
  loop: "{{ _node_maintenance_switchovers }}"
  loop_control:
    loop_var: _node_maintenance_switchover
    label: "{{ _node_maintenance_switchover.leader.namespace }}/{{ _node_maintenance_switchover.leader.name }}"

- name: Drain the node after its switchovers
  graceful.k8s.maintenance_step:
    step: drain_after_switchovers
    batch: "{{ _node_maintenance_admitted.nodes | default([]) }}"
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_drained
