---
- name: Schedule the nodes
  graceful.k8s.maintenance_step:
    step: schedule
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_round

- name: Run the scheduled batches
  ansible.builtin.include_tasks: batches.yml
  when: _node_maintenance_round.batches is truthy
