---
- name: Wait for a free slot, the gates and the node budget
  graceful.k8s.maintenance_step:
    step: admit
    batch: "{{ _node_maintenance_batch.nodes | default([]) }}"
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_admitted

- name: Maintain the admitted nodes
  ansible.builtin.include_tasks: maintain.yml
  when: _node_maintenance_admitted.nodes is truthy
