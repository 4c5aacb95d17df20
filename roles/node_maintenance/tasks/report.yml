---
- name: Run on_failure_tasks if the run failed
  ansible.builtin.include_tasks: on_failure.yml
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  when: node_maintenance_on_failure_tasks | default('') is truthy

- name: Report the result
  graceful.k8s.maintenance_step:
    step: report
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: node_maintenance_result
