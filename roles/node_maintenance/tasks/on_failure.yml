---
- name: Finalize the run
  graceful.k8s.maintenance_step:
    step: finalize
  register: _node_maintenance_finalized

- name: Run on_failure_tasks on the controller
  when: _node_maintenance_finalized.file | default('') is truthy
  block:
    - name: Run the hook's tasks
      ansible.builtin.include_tasks: task_file.yml
      vars:
        _node_maintenance_job: { node: "", host: localhost }
        _node_maintenance_option: on_failure_tasks
        _node_maintenance_path: "{{ _node_maintenance_finalized.file }}"
        node_maintenance_failure: "{{ _node_maintenance_finalized.cause }}"
        node_maintenance_stages: "{{ _node_maintenance_finalized.stages }}"

  rescue:
    - name: Record the failure of on_failure_tasks
      graceful.k8s.maintenance_step:
        step: tasks_failed
        file: on_failure_tasks
