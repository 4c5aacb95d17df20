---
- name: Prepare one node
  block:
    - name: Run prepare_tasks
      ansible.builtin.include_tasks: task_file.yml
      vars:
        _node_maintenance_option: prepare_tasks
        _node_maintenance_path: "{{ _node_maintenance_run.files.prepare_tasks }}"
      when: _node_maintenance_run.files.prepare_tasks is truthy

    - name: Record whether the node needs maintenance
      graceful.k8s.maintenance_step:
        step: prepared
        job: "{{ _node_maintenance_job }}"
      delegate_to: "{{ _node_maintenance_job.host or inventory_hostname }}"
      register: node_maintenance_needed # Overwrites the fact, so that it cannot count for another node.

  rescue:
    - name: Record the failure of prepare_tasks
      graceful.k8s.maintenance_step:
        step: tasks_failed
        job: "{{ _node_maintenance_job }}"
        file: prepare_tasks
      register: node_maintenance_needed
