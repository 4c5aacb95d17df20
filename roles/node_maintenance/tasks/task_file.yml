---
# Runs the task file of the option _node_maintenance_option for _node_maintenance_job.
# The lookup has to run in the playbook's main process, which is where a meta task's condition is evaluated.
- name: Run a task file in its own handler scope
  block:
    - name: Save the play's handler notifications
      ansible.builtin.meta: flush_handlers
      when: lookup('graceful.k8s.task_file_scope', 'enter', _node_maintenance_job, _node_maintenance_option)

    - name: Run the task file and its handlers
      block:
        # Not with `apply`: an include whose arguments differ by host would take the hosts one after another.
        - name: Delegate to the node's host
          delegate_to: "{{ _node_maintenance_active_job.host | default(inventory_hostname) }}"
          block:
            # For an import_tasks in the file, ansible-core 2.16 renders this path again without the host's facts.
            # A loop variable is still defined then.
            - name: Include the task file
              ansible.builtin.include_tasks: "{{ _node_maintenance_included_path }}"
              loop: ["{{ _node_maintenance_path }}"]
              loop_control:
                loop_var: _node_maintenance_included_path
                label: "{{ _node_maintenance_option }}"
              vars:
                node_maintenance_node: "{{ _node_maintenance_active_job.node }}"
              when: _node_maintenance_path is truthy
      always:
        - name: Run the task file's handlers
          ansible.builtin.meta: flush_handlers
          when: lookup('graceful.k8s.task_file_scope', 'finish', _node_maintenance_job, _node_maintenance_option)

  always:
    - name: Restore the play's handler notifications
      ansible.builtin.meta: flush_handlers
      when: lookup('graceful.k8s.task_file_scope', 'exit', _node_maintenance_job, _node_maintenance_option)
