---
- name: Read the kubeconfig on each kubeconfig_host
  graceful.k8s.maintenance_step:
    step: read_kubeconfig
  delegate_to: "{{ _node_maintenance_kubeconfig_host }}"
  connection: ssh # Overrides a play's `connection: local`, but not the host's ansible_connection.
  become: true
  loop: "{{ _node_maintenance_kubeconfig_hosts }}"
  loop_control:
    loop_var: _node_maintenance_kubeconfig_host
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]

- name: Validate the variables and apply the requested state
  graceful.k8s.maintenance_step:
    step: begin
    kubeconfig_hosts: "{{ _node_maintenance_kubeconfig_hosts }}"
    is_playbook: "{{ _node_maintenance_is_playbook | default(false) }}"
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_run

- name: Switch over the leaders on the nodes to drain
  ansible.builtin.include_tasks: switchovers.yml
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  vars:
    _node_maintenance_switchovers: "{{ _node_maintenance_run.switchovers }}"
  when: _node_maintenance_run.switchovers is defined
