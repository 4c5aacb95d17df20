---
- name: Patch and reboot one node
  block:
    - name: Run the maintenance tasks
      ansible.builtin.include_tasks: task_file.yml
      vars:
        _node_maintenance_option: tasks
        _node_maintenance_path: "{{ _node_maintenance_run.files.tasks }}"
      when: _node_maintenance_job.runs_tasks

    - name: Check whether a reboot is required and safe
      graceful.k8s.maintenance_step:
        step: tasks_done
        job: "{{ _node_maintenance_job }}"
      delegate_to: "{{ _node_maintenance_job.host or inventory_hostname }}"
      register: _node_maintenance_patched

    - name: Reboot the node
      graceful.k8s.maintenance_step:
        step: reboot
        job: "{{ _node_maintenance_job }}"
      become: true
      delegate_to: "{{ _node_maintenance_job.host or inventory_hostname }}"
      when: _node_maintenance_patched.reboot
  rescue:
    - name: Record the task failure
      graceful.k8s.maintenance_step:
        step: tasks_failed
        job: "{{ _node_maintenance_job }}"
        file: tasks
