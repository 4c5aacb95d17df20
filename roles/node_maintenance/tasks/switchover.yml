---
- name: Start the switchover
  graceful.k8s.maintenance_step:
    step: start_switchover
    job: "{{ _node_maintenance_switchover }}"
  register: _node_maintenance_switchover_start

- name: Run the switchover on the controller
  when: _node_maintenance_switchover_start.kubectl is defined
  become: false
  block:
    - name: Run the switchover's tasks
      ansible.builtin.include_tasks: task_file.yml
      vars:
        _node_maintenance_job: { node: "", host: localhost }
        _node_maintenance_option: switchovers
        _node_maintenance_path: "{{ _node_maintenance_switchover.path }}"
        node_maintenance_leader: "{{ _node_maintenance_switchover.leader }}"
        node_maintenance_candidates: "{{ _node_maintenance_switchover.candidates }}"
        node_maintenance_kubectl: "{{ _node_maintenance_switchover_start.kubectl }}"

    - name: Wait for the leader's label and endpoints to move
      graceful.k8s.maintenance_step:
        step: verify_switchover
        job: "{{ _node_maintenance_switchover }}"

  rescue:
    - name: Record the failure of the switchover
      graceful.k8s.maintenance_step:
        step: switchover_failed
        job: "{{ _node_maintenance_switchover }}"
