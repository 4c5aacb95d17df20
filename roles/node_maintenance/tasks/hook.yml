---
- name: Run a hook for one node
  block:
    - name: Run the hook's tasks
      ansible.builtin.import_tasks: task_file.yml
      vars:
        _node_maintenance_option: "{{ _node_maintenance_hook }}"
        _node_maintenance_path: "{{ _node_maintenance_run.files[_node_maintenance_hook] }}"

  rescue:
    - name: Record the hook failure
      graceful.k8s.maintenance_step:
        step: tasks_failed
        job: "{{ _node_maintenance_job }}"
        file: "{{ _node_maintenance_hook }}"
