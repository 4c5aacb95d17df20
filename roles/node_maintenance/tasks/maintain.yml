---
# A host usually has one job: its own node. The first host of a linear play also has the nodes without a play host.
# Includes loop over indexes, not jobs: hosts with equal loop items share one include and run in parallel.
- name: Confirm the host by its boot ID
  graceful.k8s.maintenance_step:
    step: confirm_host
    job: "{{ item }}"
  delegate_to: "{{ item.host or inventory_hostname }}"
  become: "{{ _node_maintenance_run.needs_become or omit }}" # So that a failure of become precedes the drain.
  loop: "{{ _node_maintenance_admitted.jobs[inventory_hostname] | default([]) }}"
  loop_control:
    label: "{{ item.node }}"
  register: _node_maintenance_confirmed

- name: Run before_drain_tasks
  ansible.builtin.include_tasks: hook.yml
  loop: "{{ range(_node_maintenance_jobs | length) | list }}"
  loop_control:
    loop_var: _node_maintenance_index
  vars:
    _node_maintenance_hook: before_drain_tasks
    _node_maintenance_jobs: "{{ _node_maintenance_confirmed.results | map(attribute='hook_job', default='') | select | list }}"
    _node_maintenance_job: "{{ _node_maintenance_jobs[_node_maintenance_index] }}"

- name: Drain the node
  graceful.k8s.maintenance_step:
    step: drain
    batch: "{{ _node_maintenance_admitted.nodes }}"
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_drained

- name: Switch over the leaders on the node
  ansible.builtin.include_tasks: switchovers.yml
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  vars:
    _node_maintenance_switchovers: "{{ _node_maintenance_drained.switchovers }}"
  when: _node_maintenance_drained.switchovers is defined

- name: Patch and reboot the drained node
  ansible.builtin.include_tasks: node.yml
  loop: "{{ range(_node_maintenance_jobs | length) | list }}"
  loop_control:
    loop_var: _node_maintenance_index
  vars:
    _node_maintenance_jobs: "{{ _node_maintenance_drained.jobs[inventory_hostname] | default([]) }}"
    _node_maintenance_job: "{{ _node_maintenance_jobs[_node_maintenance_index] }}"

- name: Restore the node once it is Ready
  graceful.k8s.maintenance_step:
    step: restore
    batch: "{{ _node_maintenance_admitted.nodes }}"
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_restored

- name: Run after_restore_tasks
  ansible.builtin.include_tasks: hook.yml
  loop: "{{ range(_node_maintenance_jobs | length) | list }}"
  loop_control:
    loop_var: _node_maintenance_index
  vars:
    _node_maintenance_hook: after_restore_tasks
    _node_maintenance_jobs: "{{ _node_maintenance_restored.jobs[inventory_hostname] | default([]) }}"
    _node_maintenance_job: "{{ _node_maintenance_jobs[_node_maintenance_index] }}"

- name: Wait for the workloads and gates to recover
  graceful.k8s.maintenance_step:
    step: recover
    batch: "{{ _node_maintenance_admitted.nodes }}"
  run_once: "{{ _node_maintenance_is_lockstep }}" # noqa: run-once[task]
  register: _node_maintenance_recovered
