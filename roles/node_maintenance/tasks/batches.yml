---
# Ansible runs includes in the order in which hosts first request them. The first host is in every batch,
# and throttle=1 makes it request first.
- name: Run the batches in order
  throttle: 1
  block:
    - name: Run each batch
      ansible.builtin.include_tasks:
        file: batch.yml
        apply:
          throttle: 0
      loop: "{{ _node_maintenance_round.batches | selectattr('hosts', 'contains', inventory_hostname) }}"
      loop_control:
        loop_var: _node_maintenance_batch
        label: "{{ _node_maintenance_batch.nodes | join(', ') }}"

- name: Schedule the remaining nodes
  ansible.builtin.include_tasks: schedule.yml
  when: _node_maintenance_recovered.has_more | default(false)
